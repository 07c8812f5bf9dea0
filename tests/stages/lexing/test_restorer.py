"""Control tokens that an engine strips from its text are read from the ids."""

import codecs

import pytest

from support.strategies import FORMATS, SAMPLE, SAMPLE_TOOLS
from support.streams import calls_of, groups, message_of
from support.vocabularies import stand_in
from unspool import Message, TokenDelta, ToolCall


def stripped(tokenizer, id_groups, lag):
    controls, held = set(tokenizer.controls.values()), ""
    decoder = codecs.getincrementaldecoder("utf-8")()
    for ids in id_groups:
        held += decoder.decode(b"".join(tokenizer.piece(i) for i in ids if i not in controls))
        cut = max(len(held) - lag, 0)
        yield TokenDelta(held[:cut], ids)
        held = held[cut:]
    yield TokenDelta(held)


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
@pytest.mark.parametrize(("longest", "lag"), [(1, 0), (4, 0), (9999, 0), (1, 7), (3, 2)])
def test_stripped_tokens_lose_no_call(format, longest, lag):
    tokenizer = stand_in(format)
    calls = [*SAMPLE.tool_calls, ToolCall("", "f", '{"s": "<p>東</p>"}')]
    said = Message("Hm." if format.reasoning_markers else "", "On it.", calls)
    ids = tokenizer.encode(format.write(said, thinking=True))
    deltas = stripped(tokenizer, groups(ids, longest), lag)
    found = message_of(format, deltas, tokenizer=tokenizer, tools=SAMPLE_TOOLS, thinking=True)
    assert (found.reasoning, found.content) == (said.reasoning, said.content)
    assert (calls_of(found), found.diagnostics) == (calls_of(said), [])


@pytest.mark.parametrize("stop", [" STOP", "<|tool_calls_section_begin|>"])
def test_a_stop_string_that_only_the_ids_hold_is_not_put_back(stop):
    tokenizer = stand_in("kimi_k2")
    delta = TokenDelta("Hm.Yes", tokenizer.encode(f"Hm.</think>Yes{stop}"), "stop", stop)
    found = message_of("kimi_k2", [delta], None, tokenizer=tokenizer)
    assert (found.reasoning, found.content, found.diagnostics) == ("Hm.", "Yes", [])
