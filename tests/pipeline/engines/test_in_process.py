"""The sources for engines in this process, with stand-ins. tests/engines has the real classes."""

import subprocess
import sys
import threading
from itertools import count, pairwise
from types import SimpleNamespace

import anyio
import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unspool
from support.streams import message_of
from support.vocabularies import stand_in
from unspool import Usage, UsageError
from unspool.engines import EngineError, from_sglang, from_transformers, from_vllm

K2 = stand_in("kimi_k2")
PIPELINE = unspool.pipeline_for("kimi_k2", tokenizer=K2)
END = K2.controls["<|im_end|>"]


def spelled(ids):
    return b"".join(map(K2.piece, ids)).decode()


def steps(text, cumulative, cuts=None):
    """Each step's ids, the count of tokens so far, and whether it is the last."""
    ids = K2.encode(text)
    edges = sorted({0, len(ids), *(c for c in cuts or range(len(ids)) if c < len(ids))})
    return [(ids[0 if cumulative else a : b], b, b == len(ids)) for a, b in pairwise(edges)]


def vllm(text, cumulative=True, cuts=None, index=0, stop=END, request_id="r"):
    for ids, _, last in steps(text, cumulative, cuts):
        ending = {"finish_reason": "stop" if last else None, "stop_reason": stop if last else None}
        choice = SimpleNamespace(index=index, text=spelled(ids), token_ids=ids, **ending)
        yield SimpleNamespace(request_id=request_id, prompt_token_ids=[1, 2], outputs=[choice])


def sglang(text, cumulative=True, cuts=None, index=0, stop=END):
    for ids, total, last in steps(text, cumulative, cuts):
        finish = {"type": "stop", "matched": stop} if last else None
        meta = {"prompt_tokens": 2, "completion_tokens": total, "finish_reason": finish}
        yield {"text": spelled(ids), "output_ids": ids, "meta_info": meta, "index": index}


def parse(source):
    return message_of("kimi_k2", list(source), tokenizer=K2)


both = pytest.mark.parametrize(("read", "outputs"), [(from_vllm, vllm), (from_sglang, sglang)])


@given(
    st.lists(st.sampled_from(["a", "a", "b", "</think>"]), min_size=1).map("".join),
    st.sets(st.integers(0, 12)),
    st.booleans(),
)
def test_any_steps_of_repetitive_output_give_the_same_message(text, cuts, cumulative):
    whole = unspool.pipeline_for("kimi_k2", tokenizer=K2, thinking=True).parse(K2.encode(text))
    for source in (
        from_vllm(vllm(text, cumulative, cuts), cumulative=cumulative),
        from_sglang(sglang(text, cumulative, cuts)),
    ):
        found = parse(source)
        assert (found.reasoning, found.content) == (whole.reasoning, whole.content)
        assert (found.spans, found.finish_reason, found.stop) == (whole.spans, "stop", None)
        assert found.usage == Usage(2, len(K2.encode(text)), whole.usage.reasoning_tokens)


@both
async def test_one_whole_output_with_a_stop_string(read, outputs):
    *_, last = outputs("a</think>b", stop="END")
    message = await unspool.collect(PIPELINE(read(last)))
    assert (message.reasoning, message.content, message.stop) == ("a", "b", "END")


@both
def test_choices(read, outputs):
    pairs = zip(outputs("abc"), outputs("xyz", index=1), strict=True)
    mixed = [output for pair in pairs for output in pair]
    assert [parse(read(mixed, index=i)).reasoning for i in (0, 1)] == ["abc", "xyz"]
    with pytest.raises(UsageError, match="index="):
        parse(read(mixed))
    with pytest.raises(EngineError, match="choice 2"):
        parse(read(mixed, index=2))


@both
@pytest.mark.parametrize("frames", [0, 1])
async def test_closing_closes_the_engines_generator(read, outputs, frames):
    async def engine():
        for output in outputs("abcdef"):
            yield output

    asynchronous, plain = engine(), outputs("abcdef")
    for generator in (asynchronous, plain):
        async with PIPELINE(read(generator)) as stream:
            for _ in range(frames):
                await anext(stream)
    assert (asynchronous.ag_frame, plain.gi_frame) == (None, None)


@both
def test_outputs_that_break_off_or_are_something_else(read, outputs):
    with pytest.raises(EngineError, match="without a finish reason"):
        parse(read(list(outputs("abc"))[:-1]))
    with pytest.raises(UsageError, match="not str"):
        parse(read("abc"))


@pytest.mark.parametrize("text", ["abc", "aaa"])
def test_vllm_deltas_taken_for_cumulative_are_refused(text):
    with pytest.raises(UsageError, match="cumulative=False"):
        parse(from_vllm(vllm(text, cumulative=False)))


def test_a_vllm_batch_is_refused():
    with pytest.raises(UsageError, match="several requests"):
        parse(from_vllm([*vllm("a"), *vllm("b", request_id="other")]))


@pytest.mark.parametrize("ids_only", [False, True])
def test_vllm_without_text(ids_only):
    outputs = list(vllm("a</think>b"))
    for output in outputs:
        output.outputs[0].text = ""
    assert parse(from_vllm(outputs, ids_only=ids_only)).content == "b"


def test_sglang_without_ids_must_be_told():
    outputs = [output | {"output_ids": None} for output in sglang("aaa", cumulative=False)]
    assert parse(from_sglang(outputs, cumulative=False)).reasoning == "aaa"
    with pytest.raises(UsageError, match="cumulative="):
        parse(from_sglang(outputs))


def test_an_sglang_abort_repeats_nothing():
    outputs = list(sglang("abc", cumulative=False))[:2]
    meta = {"completion_tokens": 2, "finish_reason": {"type": "abort"}}
    outputs.append({"text": "ab", "output_ids": K2.encode("b"), "meta_info": meta})
    message = parse(from_sglang(outputs))
    assert (message.reasoning, message.finish_reason) == ("ab", "abort")
    meta["finish_reason"] |= {"status_code": 503, "message": "queue full"}
    with pytest.raises(EngineError, match="queue full"):
        parse(from_sglang(outputs))


class Model:
    generation_config = SimpleNamespace(eos_token_id=[END])

    def __init__(self, ids):
        self.ids, self.thread = ids, None

    def generate(self, input_ids, streamer, **options):
        self.thread = threading.current_thread()
        streamer.put(input_ids)
        for token in self.ids:
            if isinstance(token, Exception):
                raise token
            streamer.put(numpy.array([token]))
        streamer.end()


PROMPT = numpy.array([[1, 2]])
backends = pytest.mark.parametrize("backend", ["asyncio", "trio"])


def generated(model, backend, prompt=PROMPT, **options):
    stream = PIPELINE(from_transformers(model, prompt, **options))
    return anyio.run(unspool.collect, stream, backend=backend)


@backends
@pytest.mark.parametrize(("end", "reason"), [([END], "stop"), ([], "length")])
def test_generate(end, reason, backend):
    ids = K2.encode("東</think>b") + end
    message = generated(model := Model(ids), backend, max_new_tokens=len(ids))
    assert (message.reasoning, message.content, message.finish_reason) == ("東", "b", reason)
    assert (message.usage.prompt_tokens, message.usage.completion_tokens) == (2, len(ids))
    assert model.thread is not threading.current_thread()


@backends
def test_the_errors_of_generate_surface(backend):
    with pytest.raises(MemoryError, match="no room"):
        generated(Model([*K2.encode("a"), MemoryError("no room")]), backend)
    with pytest.raises(UsageError, match="one sequence"):
        generated(Model([]), backend, numpy.array([[1], [2]]))


@backends
@pytest.mark.parametrize("cancel", [False, True])
def test_leaving_stops_generate(backend, cancel):
    model = Model(K2.encode("a")[0] for _ in count())

    async def leave():
        with anyio.CancelScope() as scope:
            async with PIPELINE(from_transformers(model, PROMPT)) as stream:
                async for _ in stream:
                    if not cancel:
                        break
                    scope.cancel()
        assert not model.thread.is_alive()

    anyio.run(leave, backend=backend)


def test_the_sources_import_no_engine_and_no_extra():
    heavy = {"torch", "transformers", "vllm", "sglang", "httpx2", "starlette", "numpy"}
    code = f"import sys, unspool.engines; sys.exit(len({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
