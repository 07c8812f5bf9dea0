"""Requests with images, as vLLM's and SGLang's own classes read them."""

import json
import os
import subprocess
import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import pytest

import unspool
from support import tool
from support.pictures import asking, png
from unspool.engines import Sglang, Vllm
from unspool.engines.engine import Completion

IDS, IMAGES = [5, 6, 7], (png(2), png(3))
GRAMMAR = unspool.structural_tag(
    asking("Hi") | {"tools": [tool("weather")], "tool_choice": "required"}, "kimi_k3"
)
VALUES = {
    "max_tokens": 50,
    "min_tokens": 2,
    "temperature": 0.5,
    "top_p": 0.9,
    "top_k": 3,
    "min_p": 0.1,
    "seed": 4,
    "stop": ["END"],
    "stop_token_ids": [9],
    "frequency_penalty": 0.1,
    "presence_penalty": 0.2,
    "repetition_penalty": 1.1,
    "logit_bias": {"8": 1.0},
    "ignore_eos": True,
}


def body_for(kind, sampling):
    completion = Completion(IDS, sampling, GRAMMAR, (), True, images=IMAGES)
    return json.loads(json.dumps(kind("http://127.0.0.1", model="m").request(completion)[1]))


def test_vllm_reads_every_field():
    from vllm.entrypoints.scale_out.token_in_token_out.protocol import GenerateRequest

    own = {"logprobs": 2, "bad_words": ["no"], "allowed_token_ids": [8, 9]}
    beside = {"priority": 1, "cache_salt": "salt"}
    assert (VALUES | own | beside).keys() == Vllm.options
    body = body_for(Vllm, VALUES | own | beside)
    assert body.keys() <= GenerateRequest.model_fields.keys()
    request = GenerateRequest.model_validate(body)
    assert (request.token_ids, request.model, request.output_mode) == (IDS, "m", "text")
    assert (request.priority, request.cache_salt) == (1, "salt")
    assert request.content_parts == [{"type": "image_url", "url": url} for url in IMAGES]
    params = request.sampling_params
    expected = VALUES | own | {"logit_bias": {8: 1.0}, "skip_special_tokens": False}
    assert {name: getattr(params, name) for name in expected} == expected
    assert json.loads(params.structured_outputs.structural_tag) == GRAMMAR


def read_as_sglang(body):
    """This runs in a process of its own, since it fakes the imports that need a GPU's packages."""
    import torch._dynamo  # noqa: F401  (it must find no Triton)

    for name in ("triton", "triton.language", "triton.runtime", "triton.runtime.jit"):
        sys.modules[name] = MagicMock(__spec__=ModuleSpec(name, None), __version__="3.0.0")
    sys.modules["sglang.srt.server_args"] = MagicMock()
    from sglang.srt.managers.io_struct import GenerateReqInput
    from sglang.srt.sampling.sampling_params import SamplingParams

    request = GenerateReqInput(**body)
    request.normalize_batch_and_arguments()
    params = SamplingParams(**request.sampling_params)
    params.verify(100)
    return {
        "one request with images": request.is_single and request.contains_mm_input(),
        "prompt": (list(request.input_ids), request.image_data),
        "sampling": (params.max_new_tokens, params.sampling_seed, params.skip_special_tokens),
        "grammar": json.loads(params.structural_tag),
    }


def test_sglang_reads_every_field():
    body = json.dumps(body_for(Sglang, VALUES))
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run(
        [sys.executable, __file__, body], capture_output=True, text=True, env=os.environ | paths
    )
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout.splitlines()[-1]) == {
        "one request with images": True,
        "prompt": [IDS, list(IMAGES)],
        "sampling": [50, 4, False],
        "grammar": GRAMMAR,
    }


@pytest.mark.parametrize("width", [2, 3])
def test_vllm_opens_the_data_url(width):
    from vllm.multimodal.media import MediaConnector

    assert MediaConnector().fetch_image(png(width)).size == (width, 1)


if __name__ == "__main__":
    print(json.dumps(read_as_sglang(json.loads(sys.argv[1]))))
