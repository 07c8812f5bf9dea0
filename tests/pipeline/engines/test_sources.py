"""Each source, against an engine with that engine's defaults."""

import json

import pytest

import unspool
from support.gateways import ARGUMENTS, CALLING, written
from support.servers import ScriptedEngine, serving
from support.streams import calls_of
from support.vocabularies import stand_in
from unspool.engines import EngineError, LlamaServer, Sglang, Vllm
from unspool.recordings.chunks import ChunkReader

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
    with pytest.raises(unspool.UsageError, match="no structural tags"):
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
