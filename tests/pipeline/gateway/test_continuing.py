"""Thinking budgets, stop strings in reasoning and failed calls, on all three engines."""

import contextlib
import json

import anthropic
import httpx2
import pytest

import unspool
from support import reference, tool
from support.gateways import written
from support.servers import ScriptedEngine, serving
from support.vocabularies import stand_in
from unspool import Message, ToolCall
from unspool.continuing import run_turn
from unspool.engines import LlamaServer, Sglang, Vllm
from unspool.gateway import create_app

MODEL, TEMPLATE = "kimi_k2", "{% for m in messages %}{{ m.content }}{% endfor %}<think>"
TOKENIZER = stand_in(MODEL)
ASK = {"messages": [{"role": "user", "content": "?"}]}
TOOLS = {"tools": [tool("weather", days="integer")]}
RAMBLING = " is" * 300
SECTION = "<|tool_calls_section_begin|>"
GOOD = written(Message("", "", [ToolCall("", "weather", '{"days": 3}')]), MODEL)
GOOD = GOOD.removeprefix("</think>")
BAD = GOOD.replace(": 3", ': "a"b"')
BEGUN = "Hm.</think>Checking."

each_engine = pytest.mark.parametrize("kind", [Vllm, Sglang, LlamaServer])


class StoppingEngine(ScriptedEngine):
    """It obeys stop strings: the last token's id is sent, and its text is cut."""

    async def _write(self, path, body, send):
        output = self.outputs[0]
        stops = [s for s in body.get("sampling_params", body).get("stop", ()) if s in output]
        self.stop = min(stops, key=output.index, default=None)
        if self.stop:
            self.outputs[0] = output.partition(self.stop)[0]
        await super()._write(path, body, send)

    def _last(self, path, reason, settings, ids, said):
        return super()._last(path, reason, settings | {"stop": [self.stop]}, ids, said)


@contextlib.asynccontextmanager
async def running(*outputs, kind=Vllm):
    scripted = StoppingEngine(TOKENIZER, *outputs)
    async with serving(scripted) as url:
        yield kind(url), scripted


async def run(engine, fields=None, **options):
    turn = unspool.prepare(ASK | (fields or {}), MODEL, tokenizer=TOKENIZER, template=TEMPLATE)
    return await unspool.collect(run_turn(turn, engine, **options))


def settings(scripted):
    return [body.get("sampling_params", body) for _, body in scripted.requests]


def has_grammar(scripted):
    names = {"grammar", "response_format", "structural_tag"}
    return [not names.isdisjoint(body) for body in settings(scripted)]


def size(text):
    return len(TOKENIZER.encode(text))


@each_engine
async def test_a_budget_closes_the_reasoning(kind):
    async with running(RAMBLING, "Mild.", kind=kind) as (engine, scripted):
        message = await run(engine, thinking_budget=20)
    thought = " is" * 20 + "\n\n"
    assert (message.reasoning, message.content, message.finish_reason) == (thought, "Mild.", "stop")
    assert scripted.prompt(1) == f"?<think>{thought}</think>"
    total = size(f"{thought}</think>Mild.")
    assert message.usage == unspool.Usage(size("?<think>"), total, size(thought))


@pytest.mark.parametrize(
    "thought", ["so \n```\n" + SECTION + RAMBLING, "`" + RAMBLING, "東京" * 99], ids=range(3)
)
@pytest.mark.parametrize("budget", [0, 30, 31])
async def test_a_budget_counts_held_text_and_cuts_no_character(thought, budget):
    outputs = [thought, "Mild."] if budget else ["Mild."]
    async with running(*outputs) as (engine, _):
        message = await run(engine, thinking_budget=budget)
    assert message.content == "Mild."
    assert thought.startswith(message.reasoning.rstrip())
    assert budget <= size(message.reasoning) < budget + 6


@pytest.mark.parametrize("spare", [0, 1, 2, 50])
async def test_a_budget_that_the_reasoning_keeps_to_changes_nothing(spare):
    async with running(f"Hm.</think>{RAMBLING}") as (engine, scripted):
        message = await run(engine, thinking_budget=size("Hm.") + 1 + spare)
    assert (message.reasoning, message.content, len(scripted.requests)) == ("Hm.", RAMBLING, 1)


@pytest.mark.parametrize("limit", [21, 60])
async def test_the_token_limit_bounds_the_whole_turn(limit):
    async with running(RAMBLING) as (engine, _):
        message = await run(engine, thinking_budget=20, max_tokens=limit)
    assert (message.finish_reason, message.usage.completion_tokens) == ("length", limit)


@each_engine
async def test_a_grammar_holds_after_the_cut(kind):
    fields = TOOLS | {"tool_choice": "required"}
    async with running(RAMBLING, GOOD, kind=kind) as (engine, scripted):
        message = await run(engine, fields, thinking_budget=20)
    assert [call.arguments for call in message.tool_calls] == ['{"days": 3}']
    assert has_grammar(scripted) == [True, True]
    if kind is Vllm:
        wanted = unspool.structural_tag(ASK | fields, MODEL, after_reasoning=True)
        assert settings(scripted)[1]["response_format"] == wanted


@each_engine
async def test_a_stop_string_applies_to_the_answer_alone(kind):
    outputs = "First Q: never", " then Q: again.</think>never", "Twelve. Q: And?"
    async with running(*outputs, kind=kind) as (engine, scripted):
        message = await run(engine, stop=["Q:"])
    assert (message.reasoning, message.content) == ("First Q: then Q: again.", "Twelve. ")
    assert (message.finish_reason, message.stop) == ("stop", "Q:")
    assert scripted.prompt(2) == "?<think>First Q: then Q: again.</think>"


async def test_a_stop_string_that_closes_a_call_delivers_it():
    async with running(BEGUN + GOOD) as (engine, scripted):
        message = await run(engine, TOOLS, stop=["<|tool_call_end|>"])
    assert (len(message.tool_calls), len(scripted.requests)) == (1, 1)


@each_engine
async def test_an_invalid_call_is_sampled_again_from_where_it_began(kind):
    outputs = [BEGUN + BAD + "Done.", *(call.removeprefix(SECTION) for call in (BAD, GOOD))]
    async with running(*outputs, kind=kind) as (engine, scripted):
        message = await run(engine, TOOLS, temperature=0, seed=1)
    assert (message.reasoning, message.content) == ("Hm.", "Checking.")
    assert [call.arguments for call in message.tool_calls] == ['{"days": 3}']
    assert not message.aborted_calls
    assert message.usage.completion_tokens == sum(map(size, outputs))
    assert message.usage.reasoning_tokens == size("Hm.")
    assert message.usage.prompt_tokens == size(scripted.prompt(0))
    for attempt in 1, 2:
        prompt = scripted.prompt(attempt)
        assert prompt.endswith(f"<think>{BEGUN}{SECTION}")
        assert prompt.count('"a"b"') == prompt.count("not valid JSON") == attempt
    assert len({json.dumps(body) for body in settings(scripted)}) == 3
    assert [body["temperature"] for body in settings(scripted)] == [0, 0, 0]
    assert not any(has_grammar(scripted))


async def test_a_turn_with_one_good_call_is_not_sampled_again():
    calls = BAD.removesuffix("<|tool_calls_section_end|>") + GOOD.removeprefix(SECTION)
    async with running(BEGUN + calls) as (engine, scripted):
        message = await run(engine, TOOLS)
    assert (len(message.tool_calls), len(message.aborted_calls), len(scripted.requests)) == (1,) * 3


async def test_after_an_unknown_tool_the_model_may_answer_but_not_fall_silent():
    unknown = BEGUN + GOOD.replace("weather", "climate")
    async with running(unknown, "", " I cannot.", unknown, "") as (engine, scripted):
        message = await run(engine, TOOLS)
        assert (message.content, message.aborted_calls) == ("Checking. I cannot.", [])
        message = await run(engine, TOOLS)
    assert [call.code for call in message.aborted_calls] == ["unknown_tool"]
    assert len(scripted.requests) == 7


@each_engine
@pytest.mark.parametrize("begun", ["Hm.</think>", "Hm."])
async def test_with_no_tools_a_call_gives_way_to_prose(kind, begun):
    async with running(begun + GOOD, " Mild.", kind=kind) as (engine, scripted):
        message = await run(engine)
    assert (message.reasoning, message.aborted_calls) == ("Hm.", [])
    assert message.content == " Mild."
    assert has_grammar(scripted) == [False, True]


async def test_with_no_tools_an_answer_before_a_call_is_the_answer():
    async with running(BEGUN + GOOD) as (engine, scripted):
        message = await run(engine)
    assert (message.content, message.tool_calls, len(scripted.requests)) == ("Checking.", [], 1)


@pytest.mark.parametrize(
    "budget",
    [{"thinking_token_budget": 9}, {"max_thinking_tokens": 9}, {"reasoning_budget_tokens": 9}],
)
async def test_the_recording_of_a_continued_turn_replays_to_what_the_client_got(budget, tmp_path):
    outputs = RAMBLING, "Checking." + BAD, GOOD.removeprefix(SECTION)
    template = reference("templates/Kimi-K2.6.jinja")
    async with running(*outputs) as (engine, _):
        app = create_app(MODEL, engine, tokenizer=TOKENIZER, template=template, record=tmp_path)
        async with serving(app) as url, httpx2.AsyncClient(trust_env=False) as http:
            reply = await http.post(f"{url}/v1/chat/completions", json=ASK | TOOLS | budget)
    got, id = reply.json()["choices"][0]["message"], reply.json()["id"]
    again = await unspool.collect(unspool.replay(tmp_path / f"{id}.jsonl"))
    assert (again.reasoning, again.content) == (got["reasoning"], got["content"])
    assert got["reasoning"] == " is" * 9 + "\n\n"
    assert [call.id for call in again.tool_calls] == [got["tool_calls"][0]["id"]]
    assert again.usage.completion_tokens == reply.json()["usage"]["completion_tokens"]
    assert (await unspool.collect(unspool.replay(tmp_path / f"{id}-failed1.jsonl"))).aborted_calls


@pytest.mark.parametrize("has_tokenizer", [True, False])
async def test_anthropics_budget_in_a_stream(has_tokenizer):
    tokenizer = stand_in("kimi_k3")
    scripted = ScriptedEngine(tokenizer, RAMBLING, "Hello.<|close|>response<|sep|>")
    async with serving(scripted) as upstream:
        app = create_app("kimi_k3", Vllm(upstream), tokenizer=tokenizer if has_tokenizer else None)
        async with serving(app) as url:
            messages = anthropic.AsyncAnthropic(base_url=url, api_key="k", max_retries=0).messages
            thinking = {"type": "enabled", "budget_tokens": 40}
            async with messages.stream(model="m", max_tokens=500, thinking=thinking, **ASK) as s:
                reply = await s.get_final_message()
    assert (reply.content[0].thinking.count("is"), reply.content[1].text) == (40, "Hello.")
    assert scripted.prompt(1).endswith("<|close|>think<|sep|><|open|>response<|sep|>")


@pytest.mark.parametrize(
    ("kind", "fields", "is_guided"),
    [(LlamaServer, TOOLS, True), (LlamaServer, {}, False), (Vllm, TOOLS, False)],
)
async def test_only_an_engine_that_can_wait_for_a_call_gets_a_guide(kind, fields, is_guided):
    tokenizer = stand_in("hermes")
    scripted = ScriptedEngine(tokenizer, "Mild.")
    turn = unspool.prepare(ASK | fields, "hermes", tokenizer=tokenizer, template="{{ messages }}")
    async with serving(scripted) as url:
        assert (await unspool.collect(run_turn(turn, kind(url)))).content == "Mild."
    assert has_grammar(scripted) == [is_guided]
    if is_guided:
        [body] = settings(scripted)
        assert body["grammar_lazy"]
        assert body["grammar_triggers"] == [{"type": 1, "value": "<tool_call>"}]
