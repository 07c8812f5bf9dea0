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
