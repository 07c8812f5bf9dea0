"""The plugin, through vLLM's own loader, parser manager and stream processor."""

import copy
import json
import time
from functools import cache
from types import SimpleNamespace

import pytest
import xgrammar
from transformers import PreTrainedTokenizerFast
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.openai.responses.streaming_events import SimpleStreamingEventProcessor
from vllm.exceptions import GenerationError, VLLMValidationError
from vllm.parser.abstract_parser import DelegatingParser
from vllm.parser.parser_manager import ParserManager
from vllm.plugins import load_general_plugins
from vllm.reasoning import ReasoningParserManager
from vllm.tokenizers.hf import get_cached_tokenizer
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.backend_xgrammar import validate_xgrammar_grammar

import unspool
from support import tool
from support.streams import groups, message_of, with_text
from support.vocabularies import byte_level, encode
from unspool import Message, TokenDelta, ToolCall
from unspool.formats import Start, all_formats, format_for, registry, think_tags
from unspool.tokenizers.adapt import tokenizer_of
from unspool.vllm_plugin.registration import register_formats

load_general_plugins()

TOOLS = [tool("weather", city="string", days="integer"), tool("now")]
CALLS = [
    ToolCall("functions.weather:7", "weather", '{"city": "東京", "days": 3}'),
    ToolCall("functions.now:8", "now", "{}"),
]
NAMED = {"type": "function", "function": {"name": "weather"}}
EARLIER = {"type": "function", "function": {"name": "weather", "arguments": "{}"}}
STRICT = {"strict": True}
JSON = {"type": "json_object"}
QUESTION = [{"role": "user", "content": "?"}]
THINK = {"kimi_k3": "<|open|>think<|sep|>", "kimi_k2": "<think>", "hy_v3": "<think>"}

every_format = pytest.mark.parametrize("name", [format.name for format in all_formats()])
each_family = pytest.mark.parametrize("name", THINK)
either_flag = pytest.mark.parametrize("flags", ["tool reasoning", "tool", "reasoning"])


@cache
def tokenizer_for(format):
    backend = byte_level((*sorted(format.table.tokens), *format.unspoken))
    return get_cached_tokenizer(PreTrainedTokenizerFast(tokenizer_object=copy.deepcopy(backend)))


class Served:
    """One request, taken through the steps that vLLM's server takes."""

    def __init__(self, name, flags="tool reasoning", *, prompt=None, dialect=None, **fields):
        self.format = format_for(name).in_dialect(dialect)
        self.tokenizer = tokenizer_for(self.format)
        self.pieces = tokenizer_of(self.tokenizer)
        names = [f"unspool_{name}" if flag in flags else None for flag in ("tool", "reasoning")]
        self.parser_class = ParserManager.get_parser(*names, True, tokenizer=self.tokenizer)
        self.prompt = prompt and self.pieces.encode(prompt)
        fields = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": True}, **fields}
        if "input" in fields:
            self.request = ResponsesRequest(**fields)
        else:
            self.request = ChatCompletionRequest(**{"messages": QUESTION, **fields})
        self.request = self.parser(self.prompt).adjust_request(self.request)

    def parser(self, prompt=None):
        options = self.request.build_chat_params(None, "auto").chat_template_kwargs
        parser = self.parser_class(self.tokenizer, self.request.tools, chat_template_kwargs=options)
        if prompt:
            parser.set_prompt_token_ids(prompt)
        return parser

    def write(self, content="", calls=(), thinking=True):
        thinks = thinking and "reasoning" in self.format.table.modes
        return self.format.write(Message("Hm, é." * thinks, content, list(calls)), thinking)

    def steps(self, ids, longest=1, lag=0, finish="stop", parser=None):
        processor = ChatStreamProcessor(
            self.request,
            parser or self.parser(),
            enable_auto_tools=True,
            parser_cls=self.parser_class,
        )
        deltas = list(with_text(self.pieces, groups(ids, longest), lag))
        reasons = [None] * (len(deltas) - 1) + [finish]
        return [
            processor.step(delta.text, list(delta.token_ids), reason, self.prompt)
            for delta, reason in zip(deltas, reasons, strict=True)
        ]

    def text(self, ids):
        return b"".join(map(self.pieces.piece, ids)).decode(errors="replace")

    def whole(self, ids):
        parser = self.parser(self.prompt)
        reasoning, content, calls = parser.parse(self.text(ids), self.request, True, ids)
        return reasoning or "", content or "", [(call.name, call.arguments) for call in calls]

    def read(self, output):
        """What a client gets, which must be the same however the output is delivered."""
        ids = encode(self.pieces, output)
        whole = self.whole(ids)
        for longest, lag in ((1, 0), (1, 5), (7, 0), (10**6, 0)):
            assert joined(self.steps(ids, longest, lag)) == whole
        return whole

    def expected(self, ids, finish="stop", **options):
        options = {"tools": TOOLS, "thinking": True, "tokenizer": self.tokenizer, **options}
        return message_of(self.format, [TokenDelta(self.text(ids), ids)], finish, **options)

    def allows(self, content="", calls=()):
        """Whether the grammar takes such a turn, written as the model would with thinking on."""
        return self.accepts(self.write(content, calls))

    def accepts(self, text):
        params = self.request.to_sampling_params(100, {})
        validate_xgrammar_grammar(params)
        grammar = xgrammar.Grammar.from_structural_tag(params.structured_outputs.structural_tag)
        compiled = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([])).compile_grammar(grammar)
        matcher = xgrammar.GrammarMatcher(compiled, terminate_without_stop_token=True)
        return matcher.accept_string(text) and matcher.is_terminated()


def joined(steps):
    deltas = [step.delta for step in steps if step.delta]
    calls = [call for delta in deltas for call in delta.tool_calls]
    assert [call.index for call in calls] == list(range(len(calls)))
    return (
        "".join(delta.reasoning or "" for delta in deltas),
        "".join(delta.content or "" for delta in deltas),
        [(call.function.name, call.function.arguments) for call in calls],
    )


def parts(message):
    return message.reasoning, message.content, [(c.name, c.arguments) for c in message.tool_calls]


@every_format
@pytest.mark.parametrize("thinking", [True, False])
@pytest.mark.parametrize(("content", "calls"), [("", CALLS), ("On it.", CALLS), ("x <", [])])
def test_it_gives_what_the_pipeline_gives(name, thinking, content, calls):
    served = Served(name, chat_template_kwargs={"enable_thinking": thinking})
    output = served.write(content, calls, thinking)
    expected = served.expected(served.pieces.encode(output), thinking=thinking)
    assert expected.content or expected.tool_calls
    assert served.read(output) == parts(expected)


@every_format
def test_an_output_cut_anywhere_gives_only_whole_calls(name):
    served = Served(name)
    ids = served.pieces.encode(served.write(calls=CALLS))
    for end in range(1, len(ids)):
        steps = served.steps(ids[:end], 4, finish="length")
        assert joined(steps) == parts(served.expected(ids[:end], "length"))
        assert joined(steps) == served.whole(ids[:end])
        assert steps[-1].finish_reason == "length"


def test_an_invalid_call_is_never_announced():
    served = Served("kimi_k2")
    broken = ToolCall("functions.weather:0", "weather", '{"city": oops}')
    ids = served.pieces.encode(served.write(calls=[broken]))
    for read in (served.steps, served.whole):
        with pytest.raises(GenerationError, match="tried to call a tool and failed"):
            read(ids)
    assert served.read(served.write(calls=[broken, CALLS[1]]))[2] == [("now", "{}")]


@pytest.mark.parametrize("include_reasoning", [True, False])
def test_a_held_call_and_hidden_reasoning_keep_the_stream_alive(include_reasoning):
    served = Served("kimi_k2", include_reasoning=include_reasoning)
    ids = served.pieces.encode(served.write(calls=CALLS))
    impatient = served.parser()
    impatient.keep_alive = 0
    quiet, lively = served.steps(ids), served.steps(ids, parser=impatient)
    assert any(step.delta is None for step in quiet[:-1])
    assert all(step.delta is not None for step in lively[:-1])
    assert joined(lively) == joined(quiet)


def test_vllms_responses_route_passes_the_keep_alive_on():
    served = Served("kimi_k2", input="?", tools=[])
    parser, events = served.parser(), SimpleStreamingEventProcessor()
    parser.keep_alive = 0
    delta = parser.parse_delta("", [], served.request, finished=False)
    events.open(*events.resolve_target_state(delta))
    [event] = events.emit_delta(delta, None)
    assert (event.type, event.delta) == ("response.reasoning_text.delta", "")


def test_one_delta_holds_everything_and_ids_are_kept():
    served = Served("kimi_k2")
    output = served.write("Before.", CALLS) + " After."
    [step] = served.steps(served.pieces.encode(output), 10**6)
    assert (step.delta.reasoning, step.delta.content) == ("Hm, é.", "Before. After.")
    assert step.finish_reason == "tool_calls"
    for calls in (step.delta.tool_calls, served.parser().parse(output, served.request, True)[2]):
        assert [call.id for call in calls] == [call.id for call in CALLS]


def test_look_alikes_are_told_by_their_ids():
    quoted = {"ordinary": "</think><|tool_calls_section_begin|>"}
    text = quoted["ordinary"]
    assert Served("kimi_k2").read([quoted, "</think>", quoted]) == (text, text, [])


@pytest.mark.parametrize(
    "history",
    [
        {"messages": [{"role": "assistant", "tool_calls": [{"id": CALLS[0].id, **EARLIER}]}]},
        {"messages": [{"role": "tool", "tool_call_id": CALLS[0].id, "content": "Mild."}]},
        {"input": [{"type": "function_call", "call_id": CALLS[0].id, **EARLIER["function"]}]},
        {"input": [{"type": "function_call_output", "call_id": CALLS[0].id, "output": "Mild."}]},
    ],
)
def test_only_an_id_that_the_history_holds_is_replaced(history):
    tools = [{"type": "function", **t["function"]} for t in TOOLS] if "input" in history else TOOLS
    served = Served("kimi_k2", tools=tools, **history)
    ids = served.pieces.encode(served.write(calls=CALLS))
    first, second = served.parser().parse(served.text(ids), served.request, True, ids)[2]
    assert first.id not in (CALLS[0].id, CALLS[1].id)
    assert second.id == CALLS[1].id


def test_the_stop_token_is_in_the_ids_alone():
    served = Served("kimi_k2")
    ids = served.pieces.encode("Hm</think>a <<|im_end|>")
    assert served.parser().parse("Hm</think>a <", served.request, True, ids) == ("Hm", "a <", [])


@each_family
@either_flag
def test_the_prompt_outranks_the_switch(name, flags):
    off = {"enable_thinking": False}
    opened = Served(name, flags, prompt="Hi" + THINK[name], chat_template_kwargs=off)
    assert opened.read(opened.write("Yes.")) == ("Hm, é.", "Yes.", [])
    assert Served(name, flags, prompt="Hi").read("Yes.") == ("", "Yes.", [])


def test_the_tokenizer_gives_the_dialect():
    served = Served("hy_v3", dialect=":opensource", tool_choice="required")
    output = served.write(calls=CALLS)
    assert ":opensource" in output
    assert served.accepts(output)
    assert len(served.read(output)[2]) == 2


@every_format
@either_flag
@pytest.mark.parametrize("fields", [{"tool_choice": "none"}, {"tools": None}])
def test_no_marker_leaks_where_no_call_is_allowed(name, flags, fields):
    served = Served(name, flags, **fields)
    params = served.request.to_sampling_params(100, {})
    assert served.parser_class.always_adjust_request
    assert (params.skip_special_tokens, params.spaces_between_special_tokens) == (False, False)
    output = served.write("On it.", CALLS)
    reasoning, content, calls = served.read(output)
    expected = served.expected(served.pieces.encode(output), tool_choice="none")
    assert (reasoning, content, calls) == (expected.reasoning, expected.content, [])
    assert not any(token in reasoning + content for token in served.format.table.tokens)


@every_format
@pytest.mark.parametrize("flags", ["tool reasoning", "tool"])
@pytest.mark.parametrize("choice", ["required", NAMED])
def test_our_grammar_forces_a_call(name, flags, choice):
    served = Served(name, flags, tool_choice=choice)
    # The grammar covers reasoning, so the engine must not hold it back.
    assert served.request.resolve_reasoning_ended(served.parser(), []) is True
    assert served.allows(calls=CALLS[:1])
    assert served.allows(calls=CALLS[1:]) == (choice == "required")
    assert not served.allows("No.")
    [(called, arguments)] = served.read(served.write(calls=CALLS[:1]))[2]
    assert (called, json.loads(arguments)) == ("weather", json.loads(CALLS[0].arguments))


@every_format
def test_none_forbids_a_call(name):
    served = Served(name, tool_choice="none")
    assert served.allows("No.")
    assert not served.allows(calls=CALLS[:1])


@every_format
def test_one_call_only(name):
    served = Served(name, parallel_tool_calls=False)
    assert served.allows("No.")
    assert served.allows(calls=CALLS[:1])
    assert not served.allows(calls=CALLS)


@every_format
def test_a_strict_tool_keeps_to_its_schema(name):
    served = Served(name, tools=[{"type": "function", "function": TOOLS[0]["function"] | STRICT}])
    assert served.allows(calls=CALLS[:1])
    assert not served.allows(calls=[ToolCall(CALLS[0].id, "weather", '{"days": "many"}')])


@every_format
def test_allowed_tools(name):
    tools = [{"type": "function", **declared["function"]} for declared in TOOLS]
    allowed = [{"type": "function", "name": "now"}]
    choice = {"type": "allowed_tools", "mode": "required", "tools": allowed}
    served = Served(name, input="?", tools=tools, tool_choice=choice)
    assert served.allows(calls=CALLS[1:])
    assert not served.allows(calls=CALLS[:1])
    assert not served.allows("No.")


@every_format
def test_an_answer_keeps_to_its_schema(name):
    wrapper = {"name": "a", "schema": TOOLS[0]["function"]["parameters"]}
    served = Served(
        name, tools=None, response_format={"type": "json_schema", "json_schema": wrapper}
    )
    assert served.allows('{"days": 3}')
    assert not served.allows('{"days": "many"}')
    assert served.read(served.write('{"days": 3}'))[1:] == ('{"days": 3}', [])


@each_family
def test_the_grammar_follows_the_prompt(name):
    served = Served(name, prompt="Hi", tool_choice="required")
    assert served.accepts(served.write(calls=CALLS, thinking=False))
    assert not served.accepts(served.write(calls=CALLS))


@every_format
def test_a_json_answer_follows_reasoning(name):
    served = Served(name, tools=None, response_format=JSON)
    assert served.accepts(served.write('{"a": 1}'))
    assert not served.accepts(served.write("No."))


@every_format
def test_an_ordinary_request_gets_no_grammar(name):
    assert Served(name).request.extract_structured_outputs() is None


def test_a_format_of_ones_own_with_no_prompt_or_reasoning(monkeypatch):
    bare = format_for("kimi_k2").replace(
        name="bare", start=Start.CONTENT, channels=think_tags(None), prompt=None
    )
    monkeypatch.setitem(registry._formats, "bare", bare)
    register_formats()
    served = Served("bare")
    assert len(served.read(served.write(calls=CALLS))[2]) == 2
    assert served.parser().reasoning_parser.reasoning_end_str is None
    forced = Served("bare", tool_choice="required")
    assert forced.allows(calls=CALLS)
    assert not forced.allows("No.")


def test_a_format_with_no_calls_cannot_be_forced_to_call(monkeypatch):
    monkeypatch.setitem(registry._formats, "mute", unspool.Format("mute", stop="<end>"))
    register_formats()
    assert Served("mute").read("Hi.") == ("", "Hi.", [])
    with pytest.raises(VLLMValidationError, match="has no calls") as refusal:
        Served("mute", tool_choice="required")
    assert refusal.value.parameter == "tool_choice"


def test_a_forced_call_and_a_regex_are_refused_together():
    with pytest.raises(VLLMValidationError, match="cannot require a call"):
        Served("kimi_k2", tool_choice="required", structured_outputs={"regex": "a+"})


@each_family
def test_vllms_own_constraint_starts_where_reasoning_ends(name):
    served = Served(name, prompt="Hi" + THINK[name], structured_outputs={"regex": "a+"})
    assert served.request.structured_outputs.regex == "a+"
    assert served.request.resolve_reasoning_ended(served.parser(), served.prompt) is False

    reasoner = ReasoningParserManager.get_reasoning_parser(f"unspool_{name}")(served.tokenizer)
    assert reasoner.reasoning_start_str == THINK[name]
    closing = reasoner.reasoning_end_str
    thought = served.pieces.encode("x < 3" + closing)
    state = SimpleNamespace(reasoning_ended=None, reasoner=reasoner)
    request = SimpleNamespace(
        structured_output_request=state,
        prompt_token_ids=served.prompt,
        _all_token_ids=served.pieces.encode(closing) + served.prompt,
    )
    manager = SimpleNamespace(enable_in_reasoning=False, _get_reasoner=lambda request: reasoner)
    drafts = thought + served.pieces.encode("aa")
    bounds = StructuredOutputManager._get_constraint_bounds(manager, request, drafts)
    assert bounds.constraint_start == len(thought)
    assert served.read("x < 3" + closing + "aa") == ("x < 3", "aa", [])


@pytest.mark.parametrize(("flags", "shown"), [("tool", True), ("tool reasoning", False)])
def test_a_constraint_from_the_first_token_gives_content(flags, shown):
    fields = {"structured_outputs": {"regex": "a+"}, "include_reasoning": shown}
    assert Served("kimi_k2", flags, prompt="<think>", **fields).read("aa") == ("", "aa", [])


def test_hidden_reasoning_is_not_streamed():
    served = Served("kimi_k3", include_reasoning=False)
    assert joined(served.steps(served.pieces.encode(served.write("Yes.")))) == ("", "Yes.", [])


@each_family
def test_reasoning_tokens_are_counted(name):
    served = Served(name)
    ids, streamed = served.pieces.encode(served.write("Yes.")), served.parser()
    served.steps(ids, 3, parser=streamed)
    for parser in (streamed, served.parser()):
        assert parser.count_reasoning_tokens(ids) == len(served.pieces.encode("Hm, é."))


def test_tools_that_a_system_message_adds_type_their_values():
    messages = [{"role": "system", "content": "", "tools": TOOLS[:1]}, *QUESTION]
    served = Served("hy_v3", messages=messages, tools=TOOLS[1:], tool_choice="required")
    assert served.accepts(served.write(calls=CALLS))
    assert json.loads(served.read(served.write(calls=CALLS))[2][0][1])["days"] == 3


@each_family
def test_a_responses_request(name):
    tools = [{"type": "function", **declared["function"]} for declared in TOOLS]
    choice = {"type": "function", "name": "weather"}
    served = Served(name, input="?", tools=tools, tool_choice=choice)
    output = served.write(calls=CALLS[:1])
    assert served.accepts(output)
    assert not served.accepts(served.write(calls=CALLS[1:]))
    ids = served.pieces.encode(output)
    delta = served.parser().parse_delta(output, ids, served.request, finished=True)
    expected = ("Hm, é.", "", [("weather", CALLS[0].arguments)])
    assert joined([SimpleNamespace(delta=delta)]) == served.whole(ids) == expected


def test_other_parsers_are_left_alone_and_not_mixed_in():
    assert ParserManager.get_parser() is None
    assert issubclass(ParserManager.get_parser("hermes", "deepseek_r1", True), DelegatingParser)
    for names in (("unspool_kimi_k2", "deepseek_r1"), ("unspool_kimi_k2", "unspool_kimi_k3")):
        with pytest.raises(unspool.UsageError, match="must have the same value"):
            ParserManager.get_parser(*names, True)


def test_time_is_linear():
    served = Served("kimi_k3")

    def seconds_a_token(words):
        call = ToolCall("", "weather", json.dumps({"city": "The weather " * words}))
        ids = served.pieces.encode(served.write("is fine " * words, [call]))
        start = time.process_time()
        served.steps(ids)
        return (time.process_time() - start) / len(ids)

    assert seconds_a_token(10_000) < 4 * seconds_a_token(500)


def test_auto_learns_the_served_template_or_refuses_at_start():
    backend = byte_level(("<|act|>", "<|/act|>", "<|done|>"))
    template = (
        "{{ tools | tojson }}{% for m in messages %}{{ m.role }}: {{ m.content }}"
        "{% for c in m.tool_calls %}<|act|>{{ c.function | tojson }}<|/act|>{% endfor %}<|done|>"
        "{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"
    )

    def parser_for(template):
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=copy.deepcopy(backend), eos_token="<|done|>", chat_template=template
        )
        made = ParserManager.get_parser("unspool_auto", "unspool_auto", True, tokenizer=tokenizer)
        return made(tokenizer), tokenizer

    parser, tokenizer = parser_for(template)
    request = ChatCompletionRequest(messages=QUESTION, tools=TOOLS)
    text = 'So.<|act|>{"name": "now", "arguments": {}}<|/act|><|done|>'
    _, content, calls = parser.parse(text, request, True, tokenizer.encode(text))
    assert (content, [call.name for call in calls]) == ("So.", ["now"])
    with pytest.raises((TypeError, unspool.UsageError), match="no format is known"):
        parser_for(None)
