import pytest

import unspool
from unspool import CallStart, ContentDelta
from unspool.stages import split_sentences
from unspool.testing import chunkings

SPEECH = unspool.pipeline_for("hermes", thinking=False) | split_sentences


def events_of(chunks):
    with SPEECH.parser() as parser:
        return [event for chunk in chunks for event in parser.feed(chunk)] + parser.finish()


@pytest.mark.parametrize(
    "marked",
    [
        "It costs $3.50. |Really?! |Yes.",
        "Dr. Lee met J. K. Rowling at 5 p.m. on Jan. 3. |They left, e.g. Ann.",
        "The U.S. Army is in the U.S. |It has tanks, etc. |No. |See No. 5.",
        '"Why?" she asked. |He said, "Go." |(She went.) |**Done.** |Bye',
        "Well... maybe. |Wait… |What . . . now?",
        "See https://a.io/x.html?q=1. |npm is there. |It's Bob's. |Fine.",
        "# Steps\n|1. Mix it.\n|2. Bake at 200. |Serve\n\n|and a line\nthat wraps.",
        "你好。|价格是3.50元！|他说：“走吧。”|好?|对",
        "「はい。」と言った。|そうですか？|안녕하세요. |네.",
    ],
)
def test_sentences(marked):
    for chunks in chunkings(marked.replace("|", "")):
        assert [e.text for e in events_of(chunks) if type(e) is ContentDelta] == marked.split("|")


def test_a_sentence_leaves_when_the_next_begins():
    with SPEECH.parser() as parser:
        assert [parser.feed(text) for text in ("Hi", ".", " A")] == [[], [], [ContentDelta("Hi. ")]]


def test_held_text_leaves_before_a_call():
    events = events_of('Let me look<tool_call>{"name": "f", "arguments": {}}</tool_call>')
    assert (events[0], type(events[1])) == (ContentDelta("Let me look"), CallStart)
