import json

from hypothesis import given, settings
from hypothesis import strategies as st

from support.promises import strict_object
from support.strategies import texts, values
from unspool.events import Role
from unspool.stages.lexing.json_tracker import JsonTracker


@settings(max_examples=500)
@given(st.dictionaries(texts, values), st.data())
def test_it_agrees_with_the_standard_decoder_on_damaged_objects(value, data):
    text = json.dumps(value)
    at = data.draw(st.integers(0, len(text) - 1))
    patch = data.draw(st.text('{}[]",:\\ue0-+.tn ', max_size=2))
    text = (text[:at] + patch + text[at + data.draw(st.integers(0, 1)) :]).rstrip()
    accepted = JsonTracker(99).advance(text, 0) == (len(text) - 1, Role.JSON_END)
    assert accepted == (strict_object(text) is not None)


@given(st.dictionaries(texts, values), st.integers(1, 9))
def test_text_with_no_break_counts_as_read(value, width):
    text, tracker, roles = json.dumps(value), JsonTracker(99), []
    for at in range(0, len(text), width):
        if tracker.find_break(piece := text[at : at + width]):
            end, role = tracker.advance(piece, 0)
            roles += [(at + end, role)] if role else []
    assert roles == [(len(text) - 1, Role.JSON_END)]


def test_it_goes_on_when_another_tracker_has_overrun_what_they_remember():
    waiting = JsonTracker(99)
    waiting.advance('{"a": [1', 0)
    deep = '{"a": ' * 500 + "1" + "}" * 500
    assert JsonTracker(500).advance(deep, 0) == (len(deep) - 1, Role.JSON_END)
    assert waiting.advance("2]}", 0) == (2, Role.JSON_END)
