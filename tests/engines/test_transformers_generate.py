"""`from_transformers` with a small real model."""

import runpy
import threading

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import unspool
from support import ROOT
from unspool.engines import from_transformers

EXAMPLE = runpy.run_path(str(ROOT / "docs" / "examples" / "local_model.py"))
TOKENIZER = AutoTokenizer.from_pretrained(EXAMPLE["MODEL"])
PIPELINE = unspool.pipeline_for("hermes", tokenizer=TOKENIZER)
QUESTION = "What is the capital of France?"
PROMPT = TOKENIZER.apply_chat_template(
    [{"role": "user", "content": QUESTION}], add_generation_prompt=True, return_dict=True
)["input_ids"]


@pytest.fixture(scope="module")
def model():
    return AutoModelForCausalLM.from_pretrained(EXAMPLE["MODEL"], dtype=torch.float32)


async def answer(model, **options):
    return await unspool.collect(PIPELINE(from_transformers(model, PROMPT, **options)))


async def test_the_example(capsys):
    message = await EXAMPLE["main"](QUESTION, 3)
    assert capsys.readouterr().out == f"{message.content}\n[length]\n"
    assert message.usage.completion_tokens == 3


async def test_an_end_token_at_the_limit_is_a_natural_stop(model):
    ids = model.generate(torch.tensor([PROMPT]), max_new_tokens=40)[0, len(PROMPT) :]
    assert ids[-1] == TOKENIZER.eos_token_id
    message = await answer(model, generation_config=GenerationConfig(max_new_tokens=len(ids)))
    assert (message.content, message.finish_reason) == (TOKENIZER.decode(ids[:-1]), "stop")
    assert message.usage == unspool.Usage(len(PROMPT), len(ids), 0)
    assert not message.diagnostics


async def test_a_stop_string(model):
    message = await answer(model, max_new_tokens=20, stop_strings=["capital"], tokenizer=TOKENIZER)
    assert (message.finish_reason, message.stop) == ("stop", "capital")


async def test_several_tokens_a_step(model):
    plain = await answer(model, max_new_tokens=6)
    assert await answer(model, max_new_tokens=6, prompt_lookup_num_tokens=3) == plain


async def test_closing_stops_the_model(model):
    steps = []
    with model.register_forward_hook(lambda *_: steps.append(threading.current_thread())):
        source = from_transformers(model, PROMPT, min_new_tokens=200, max_new_tokens=200)
        async with PIPELINE(source) as stream:
            await anext(stream)
    assert 0 < len(steps) < 200
    assert not steps[0].is_alive()


async def test_errors_surface(model):
    with pytest.raises(ValueError, match="no_such_option"):
        await answer(model, no_such_option=1)
    with pytest.raises(unspool.UsageError, match="one sequence"):
        await answer(model, do_sample=True, num_return_sequences=2, max_new_tokens=2)


@pytest.mark.parametrize("shape", [torch.tensor, lambda ids: list(torch.tensor(ids))])
async def test_tensors_as_token_ids(shape):
    deltas = [unspool.TokenDelta(None, shape([i])) for i in TOKENIZER.encode("one one one")]
    assert (await unspool.collect(PIPELINE(deltas))).content == "one one one"
