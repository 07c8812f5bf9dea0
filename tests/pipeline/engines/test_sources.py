"""Each source, against an engine with that engine's defaults."""

import json

import pytest

import unspool
from support.gateways import ARGUMENTS, CALLING, written
from support.servers import ScriptedEngine, serving
from support.streams import calls_of
from support.vocabularies import stand_in
from unspool.chunks import ChunkReader, LogprobEntries
from unspool.engines import EngineError, LlamaServer, Sglang, Vllm
from unspool.wire import ChatEncoder, MessagesEncoder, ResponsesEncoder

TOKENIZER = stand_in("kimi_k3")


async def run(kind, **options):
    engine = ScriptedEngine(TOKENIZER, written(CALLING), spaces=kind is not LlamaServer)
    async with serving(engine) as url:
        deltas = kind(url + "/v1").complete([1, 2], markers=TOKENIZER.controls, **options)
        message = await unspool.collect(
            unspool.pipeline_for("kimi_k3", tokenizer=TOKENIZER)(deltas)
        )
    return message, *engine.requests[0]


@pytest.mark.parametrize(
    ("kind", "options", "path"),
    [
        (Vllm, {}, "/v1/completions"),
        (Sglang, {"detokenizes": True}, "/v1/completions"),
        (Sglang, {}, "/generate"),
        (LlamaServer, {}, "/completion"),
    ],
)
async def test_the_output_arrives_intact_with_its_ids(kind, options, path):
    message, asked, _ = await run(kind, **options)
    assert (asked, message.content, message.diagnostics) == (path, "Checking.", [])
    assert calls_of(message) == [("weather", arguments) for arguments in ARGUMENTS]
    assert (message.usage.prompt_tokens, len(message.spans.calls)) == (7, 2)


@pytest.mark.parametrize("model", ["kimi_k2", "kimi_k3", "hy_v3", "harmony", "gemma4", "hermes"])
async def test_llama_server_keeps_the_markers_unasked(model):
    format = unspool.formats.format_for(model).in_dialect(":opensource")
    engine = ScriptedEngine(stand_in(format), written(CALLING, model))
    async with serving(engine) as url:
        deltas = LlamaServer(url).complete([1, 2])
        message = await unspool.collect(unspool.pipeline_for(format, thinking=True)(deltas))
    assert [call["city"] for _, call in calls_of(message)] == [a["city"] for a in ARGUMENTS]
    assert message.diagnostics == []


@pytest.mark.parametrize("kind", [Vllm, Sglang, LlamaServer])
async def test_the_limit_and_the_stop_string(kind):
    assert (await run(kind, max_tokens=3))[0].finish_reason == "length"
    assert (await run(kind, stop=["END"]))[0].stop == "END"


async def test_the_grammar_goes_where_the_engine_takes_it():
    grammar = {"type": "structural_tag", "format": {}}
    assert (await run(Sglang, grammar=grammar, detokenizes=True))[2]["response_format"] == grammar
    assert (
        json.loads((await run(Sglang, grammar=grammar))[2]["sampling_params"]["structural_tag"])
        == grammar
    )
    with pytest.raises(unspool.UsageError, match="just as prepare"):
        await run(LlamaServer, grammar=grammar)


def test_an_error_inside_the_stream_keeps_its_status():
    with pytest.raises(EngineError, match="too long") as caught:
        ChunkReader().read({"error": {"message": "too long", "code": 400}})
    assert caught.value.status == 400


def test_an_incremental_stream_is_never_taken_for_a_cumulative_one_again():
    reader, steps = ChunkReader(), [("The", [1], 1), (" end", [2], 2), ("", [1], 3), ("The", [], 3)]
    chunks = (
        {"text": t, "output_ids": i, "meta_info": {"completion_tokens": n}} for t, i, n in steps
    )
    assert "".join(reader.read(chunk).text for chunk in chunks) == "The endThe"


@pytest.mark.parametrize(("text", "new"), [("abc", ""), ("d", "d")])
def test_an_abort_on_sglangs_completions_route_brings_only_what_is_new(text, new):
    reader = ChunkReader()
    reader.read_plain([b'{"choices": [{"text": "a"}]}'])
    reader.read_event(b'{"choices": [{"text": "b"}]}')
    reader.read({"choices": [{"text": "c"}]})
    reader.read({"choices": [{"text": text, "token_ids": [3], "finish_reason": "abort"}]})
    assert (reader.finish().text, len(reader.finish().token_ids)) == (new, len(new))


def test_sglangs_notice_of_an_abort_repeats_nothing_of_an_incremental_stream():
    reader, abort = ChunkReader(), {"completion_tokens": 2, "finish_reason": {"type": "abort"}}
    reader.read({"text": "a", "output_ids": [1], "meta_info": {"completion_tokens": 1}})
    reader.read({"text": "b", "output_ids": [2], "meta_info": {"completion_tokens": 2}})
    reader.read({"text": "ab", "output_ids": [2], "meta_info": abort})
    last = reader.finish()
    assert (last.text, list(last.token_ids), last.finish_reason) == ("", [], "abort")


async def test_sglang_is_told_its_own_word_for_all_tokens():
    assert (await run(Sglang, top_k=0, detokenizes=True))[2]["top_k"] == -1
    assert (await run(Sglang, top_k=0))[2]["sampling_params"]["top_k"] == -1


@pytest.mark.parametrize(
    "chunk",
    [
        {
            "choices": [{"finish_reason": "stop"}],
            "usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 6}},
        },
        {"meta_info": {"prompt_tokens": 9, "cached_tokens": 6, "finish_reason": {"type": "stop"}}},
        {"content": "", "stop": True, "tokens_evaluated": 9, "timings": {"cache_n": 6}},
    ],
)
def test_cached_tokens_reach_every_protocol(chunk):
    reader = ChunkReader()
    reader.read(chunk)
    with unspool.pipeline_for("kimi_k2").parser() as parser:
        builder = unspool.MessageBuilder()
        builder.add(parser.feed(reader.finish()) + parser.finish())
    chat, responses, messages = (
        kind("m").response(builder.message())["usage"]
        for kind in (ChatEncoder, ResponsesEncoder, MessagesEncoder)
    )
    assert (chat["prompt_tokens"], chat["prompt_tokens_details"]["cached_tokens"]) == (9, 6)
    assert (responses["input_tokens"], responses["input_tokens_details"]["cached_tokens"]) == (9, 6)
    assert (messages["input_tokens"], messages["cache_read_input_tokens"]) == (3, 6)


@pytest.mark.parametrize(("count", "kept"), [(0, []), (2, ["a", "b"]), (5, ["a", "b", "c"])])
def test_only_the_alternatives_that_were_asked_for_are_kept(count, kept):
    tops = {"c": -9, "a": -1, "b": -2}
    columns = {"tokens": ["c"], "token_logprobs": [-9], "top_logprobs": [tops]}
    reader = ChunkReader(entries=LogprobEntries(count))
    [entry] = reader.read({"choices": [{"text": "c", "logprobs": columns}]}).logprobs
    assert [top["token"] for top in entry["top_logprobs"]] == kept


@pytest.mark.parametrize("kind", [Vllm, Sglang])
async def test_the_bytes_of_logprobs_spell_the_text(kind):
    async with serving(ScriptedEngine(TOKENIZER, "a 🌸 𓀀")) as url:
        deltas = kind(url).complete([1], tokenizer=TOKENIZER, logprobs=1)
        entries = [entry async for delta in deltas for entry in delta.logprobs or ()]
    assert b"".join(bytes(entry["bytes"]) for entry in entries).decode() == "a 🌸 𓀀"


def test_an_alternative_that_is_named_by_its_id_gets_its_bytes():
    part = TOKENIZER.encode("𓀀")[0]
    entry = {"token": "a", "top_logprobs": [{"token": f"token_id:{part}", "logprob": -1}]}
    [read] = LogprobEntries(1, TOKENIZER).read([entry], ())
    assert bytes(read["top_logprobs"][0]["bytes"]) == TOKENIZER.piece(part)
