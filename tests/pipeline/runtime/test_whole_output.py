"""With neither `thinking` nor `prompt`, a whole output shows where it started."""

import pickle

import anyio
import pytest

import unspool
from support.strategies import FORMATS
from support.streams import calls_of
from support.vocabularies import stand_in
from unspool import Message, ToolCall
from unspool.formats import Start

SWITCHED = [f for f in FORMATS if f.start in (Start.REASONING_IF_ON, Start.REASONING_UNLESS_OFF)]
CALL = ToolCall("", "f", '{"s": "a</think>b"}')
FENCED = "Like so:\n```\nHm.</think>Hi.\n```\nThat is all."


def parts(message):
    return message.reasoning, message.content


def parse(model, text, finish_reason="stop", **options):
    return parts(unspool.pipeline_for(model, **options).parse(text, finish_reason))


def complete(model, **message):
    completion = {"choices": [{"message": message, "finish_reason": "stop"}]}
    return parts(anyio.run(unspool.collect, unspool.clean_chat(completion, model)))


@pytest.mark.parametrize("format", SWITCHED, ids=lambda format: format.name)
def test_either_setting_of_the_switch_is_read_right(format):
    for thinking, said in (True, Message("Hm.", "Hello.")), (False, Message("", "Hello.")):
        assert parse(format, format.write(said, thinking)) == parts(said)
    if format.calls is not None:
        text = format.write(Message("Hm.", "Hello.", [CALL]), True)
        message = unspool.pipeline_for(format).parse(text)
        assert parts(message) == ("Hm.", "Hello.")
        assert calls_of(message) == [("f", {"s": "a</think>b"})]


@pytest.mark.parametrize("model", ["deepseek", "hy_v3", "hermes", "kimi_k2", "glm"])
def test_a_closing_tag_counts_unless_it_is_quoted(model):
    assert parse(model, "Secret.</think>No.") == ("Secret.", "No.")
    assert complete(model, content="Secret.</think>No.") == ("Secret.", "No.")
    assert parse(model, "Say `</think>` now.</think>No.") == ("Say `</think>` now.", "No.")
    for answer in "Hello.", "It ends at `</think>` here.", FENCED:
        assert parse(model, answer) == complete(model, content=answer) == ("", answer)


def test_what_shows_nothing():
    assert parse("kimi_k2", "The user wants", "length") == ("The user wants", "")
    assert parse("minimax_m2", "Its prompt always opens reasoning.")[1] == ""
    assert parse("deepseek", "The tag </think> ends it.")[0] == ""
    assert parse("hermes", "<think>Hm.</think>Hi.</think>")[0] == "Hm."
    assert parse("harmony", "<|channel|>final<|message|>Hi.<|end|><|end|>") == ("", "Hi.")
    call = '<tool_call>{"name": "f", "arguments": {"s": "a</think>b"}}</tool_call>'
    assert parse("hermes", f"Hi.{call}") == ("", "Hi.")
    assert parse("glm", "Hm.<tool_call>f</tool_call>") == ("Hm.", "")
    assert complete("kimi_k2", reasoning="Hm.", content="A.</think>B.")[0] == "Hm."


def test_an_answers_own_closing_tag_shows_it():
    for finish_reason in "stop", "length":
        assert parse("kimi_k3", "Hi.<|close|>response<|sep|>", finish_reason) == ("", "Hi.")
    assert parse("kimi_k3", "Hm.<|open|>response<|sep|>Hi.") == ("Hm.", "Hi.")


def test_the_caller_has_the_last_word():
    assert parse("kimi_k2", "Hm.", thinking=True) == ("Hm.", "")
    assert parse("kimi_k2", "Hm.", prompt="<think>") == ("Hm.", "")
    assert parse("deepseek", "A.</think>B.", thinking=False)[0] == ""


def test_ids_pickles_and_files_are_read_alike(tmp_path):
    text, tokenizer = "Hm.</think>Hi.", stand_in("hermes")
    assert parse("hermes", tokenizer.encode(text), tokenizer=tokenizer) == ("Hm.", "Hi.")
    pipeline = pickle.loads(pickle.dumps(unspool.pipeline_for("deepseek")))
    assert parts(pipeline.parse(text)) == ("Hm.", "Hi.")
    (tmp_path / "out.txt").write_text(text)
    replayed = anyio.run(unspool.collect, unspool.replay(tmp_path / "out.txt", "deepseek"))
    assert parts(replayed) == ("Hm.", "Hi.")
