"""A field of the wrong type is converted or refused, wherever in a stream it comes."""

import enum
import io
from types import SimpleNamespace

import numpy
import pytest

import unspool
from support.streams import message_of
from support.vocabularies import stand_in
from unspool import TokenDelta, Usage, UsageError

K2 = stand_in("kimi_k2")
A = K2.encode("a")[0]
CALL = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
Named = enum.Enum("Named", {"CUT": "length"})
Numbered = enum.IntEnum("Numbered", {"STOP": 0, "LENGTH": 1})
everywhere = pytest.mark.parametrize(
    ("before", "tokenizer"), [(0, None), (3, None), (0, K2), (3, K2)]
)


def parse(delta, before, tokenizer):
    return message_of("kimi_k2", [*[TokenDelta("a", [A])] * before, delta], tokenizer=tokenizer)


@everywhere
@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"token_ids": None}, {}),
        ({"token_ids": A}, {"token_ids": [A]}),
        ({"token_ids": numpy.int64(A)}, {"token_ids": [A]}),
        ({"token_ids": numpy.array(A)}, {"token_ids": [A]}),
        ({"token_ids": numpy.array([A, A]), "text": "aa"}, {"token_ids": [A, A], "text": "aa"}),
        ({"text": numpy.str_("a")}, {}),
        ({"finish_reason": Named.CUT}, {"finish_reason": "length"}),
        ({"finish_reason": Numbered.STOP}, {"finish_reason": "stop"}),
        (
            {"finish_reason": {"type": "stop", "matched": "END"}},
            {"finish_reason": "stop", "stop": "END"},
        ),
        ({"usage": {"prompt_tokens": 7, "total_tokens": 9}}, {"usage": Usage(7)}),
        ({"usage": SimpleNamespace(prompt_tokens=numpy.int32(7))}, {"usage": Usage(7)}),
    ],
)
def test_converted(given, meant, before, tokenizer):
    found, wanted = (
        parse(TokenDelta(**{"text": "a"} | f), before, tokenizer) for f in (given, meant)
    )
    assert repr(found) == repr(wanted)


@everywhere
@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("text", value) for value in (b"a", b"", 0, 5, ["a"])],
        *[("token_ids", value) for value in (1.5, True, object())],
        *[("finish_reason", value) for value in (1, False, {"why": "stop"})],
        *[("usage", value) for value in (5, {"tokens": 5}, {"prompt_tokens": "5"})],
        ("logprobs", -0.5),
    ],
)
def test_refused(field, value, before, tokenizer):
    with pytest.raises(UsageError, match=f"TokenDelta's {field} must"):
        parse(TokenDelta(**{"text": "a", field: value}), before, tokenizer)


@pytest.mark.parametrize(("before", "tokenizer"), [(0, None), (0, K2), (3, K2)])
@pytest.mark.parametrize("ids", ["a", ["a"], [[A]], numpy.array([[A]]), [0.5]])
def test_ids_that_are_not_integers_are_refused(ids, before, tokenizer):
    with pytest.raises(UsageError, match="token_ids must"):
        parse(TokenDelta("a", ids), before, tokenizer)


@pytest.mark.parametrize("stop", [0, 151645, numpy.int64(2), [2]])
def test_a_token_id_as_stop_is_a_natural_stop(stop):
    message = message_of("hermes", [TokenDelta(CALL, (), "stop", stop)])
    assert (message.finish_reason, message.stop) == ("tool_calls", None)


async def test_a_recording_holds_the_converted_delta():
    file, delta = (
        io.StringIO(),
        TokenDelta(CALL, None, Numbered.STOP, 2, usage={"prompt_tokens": 7}),
    )
    message = await unspool.collect(unspool.record(unspool.pipeline_for("hermes"), [delta], file))
    assert (message.finish_reason, message.usage.prompt_tokens) == ("tool_calls", 7)
    assert '"finish_reason": "stop"' in file.getvalue()
