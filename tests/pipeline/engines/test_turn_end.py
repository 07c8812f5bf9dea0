import pytest

from unspool import TokenDelta
from unspool.engines.turn_end import TurnEnd
from unspool.formats import format_for


@pytest.mark.parametrize(
    ("delta", "goes_on"),
    [
        (TokenDelta("</s>", [2]), False),
        (TokenDelta("old</s>", [7, 8, 9, 10]), True),
        (TokenDelta("</s> and", [7]), True),
    ],
)
def test_without_a_tokenizer_only_a_single_token_ends_the_turn(delta, goes_on):
    end = TurnEnd(["</s>"], None)
    assert end.admits(delta)
    assert end.admits(TokenDelta(" more", [3])) == goes_on


def test_a_token_that_also_closes_a_call_may_have_more_calls_after_it():
    assert format_for("harmony").table.final_tokens == ("<|return|>", "<|endoftext|>")
