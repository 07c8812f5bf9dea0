"""`from_vllm`, with objects that vLLM's own code makes."""

import pytest
from transformers import AutoTokenizer
from vllm import SamplingParams
from vllm.logprobs import Logprob
from vllm.outputs import CompletionOutput, RequestOutput
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine import EngineCoreOutput, EngineCoreRequest, FinishReason
from vllm.v1.engine.output_processor import OutputProcessor

import unspool
from unspool.engines import from_vllm

TOKENIZER = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
PIPELINE = unspool.pipeline_for("hermes", tokenizer=TOKENIZER)
TEXT = 'ha ha ha ha 東京<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
IDS = [*TOKENIZER.encode(TEXT), TOKENIZER.eos_token_id]


def vllm_outputs(kind, **options):
    """What vLLM's output processor makes of `IDS`, sampled one at a time."""
    processor = OutputProcessor(TOKENIZER, collect_stats=False)
    request = EngineCoreRequest(
        request_id="r",
        external_req_id="r",
        prompt_token_ids=[1, 5],
        mm_features=None,
        sampling_params=SamplingParams(output_kind=kind, max_tokens=100, **options),
        pooling_params=None,
        arrival_time=0,
        lora_request=None,
        cache_salt=None,
        data_parallel_rank=None,
    )
    processor.add_request(request, None)
    for token in IDS:
        ending = (
            {"finish_reason": FinishReason.STOP, "stop_reason": token} if token == IDS[-1] else {}
        )
        step = EngineCoreOutput(request_id="r", new_token_ids=[token], **ending)
        yield from processor.process_outputs([step]).request_outputs


async def parse(source):
    return await unspool.collect(PIPELINE(source))


@pytest.mark.parametrize("kind", list(RequestOutputKind))
@pytest.mark.parametrize("detokenize", [True, False])
@pytest.mark.parametrize("gather", [iter, list])
async def test_vllm(kind, detokenize, gather):
    outputs = gather(vllm_outputs(kind, detokenize=detokenize))
    message = await parse(from_vllm(outputs, cumulative=kind != RequestOutputKind.DELTA))
    assert (message.content, message.finish_reason) == ("ha ha ha ha 東京", "tool_calls")
    assert message.usage == unspool.Usage(2, len(IDS), 0, cached_tokens=0)


@pytest.mark.parametrize("kind", list(RequestOutputKind))
async def test_a_vllm_stop_string(kind):
    outputs = vllm_outputs(kind, stop=[" 東京"])
    message = await parse(from_vllm(outputs, cumulative=kind != RequestOutputKind.DELTA))
    assert (message.content, message.stop) == ("ha ha ha ha", " 東京")


def test_vllm_choices_and_logprobs():
    logprobs = [{7: Logprob(-2.0, 2, "b"), 8: Logprob(-0.5, 1, "c")}]
    choices = [
        CompletionOutput(0, "a", [6], None, None, finish_reason="stop"),
        CompletionOutput(1, "b", [7], -2.0, logprobs, finish_reason="length"),
    ]
    [delta] = from_vllm(RequestOutput("r", None, [1], None, choices, True), index=1)
    [entry] = delta.logprobs
    assert (delta.text, delta.finish_reason, entry["logprob"]) == ("b", "length", -2.0)
    assert [top["token"] for top in entry["top_logprobs"]] == ["c", "b"]
