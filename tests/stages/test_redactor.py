import json
import pickle
import re
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unspool
from support.promises import check_calls, everything_in
from support.strategies import FORMATS, SAMPLE_TOOLS, soups
from support.streams import counting_ids, gather, groups
from unspool import ArgumentsDelta, ContentDelta, Diagnostic, Finish, Logprobs, TokenDelta
from unspool.events import ValueDelta
from unspool.stages import break_loops, redact, split_sentences, stream_values
from unspool.testing import check_chunkings, run_stage

HERMES = unspool.pipeline_for("hermes", thinking=False)
KEYS = partial(redact, pattern=r"sk-\w+")
PATTERNS = [
    *(r"ab+", r"abc|b", r"a|ab", r"\bab\b", r"a-\bb", r"a\B", r"(?<=a-)\w+", r"(?<!a)b{2,3}"),
    *(r"a(?=bc)", r"a(?!bc)", r"(?s)a.*?c", r"^a", r"b$", r"(?m)^a+$", r"(?i)AB", r"(a|b)-\1"),
    *(r"[$\]a]b\Z", r"(?:ab)+c?", r"\w+-\w+", "(?x) a b # two", r"a\s*b", "😀a", r"(?<=\ba)b"),
    *(r"abca", r"a(?:bc)?", r"a[^c]{2}", r"(?<=a\b)-", r"a+?bc", r"(?i)a.*bc"),
]
texts = st.text('abc- \n"😀', max_size=14)


def frames_of(pipeline, chunks):
    with pipeline.parser() as parser:
        return [*map(parser.feed, chunks), parser.feed(TokenDelta("", (), "stop")), parser.finish()]


def events_of(pipeline, chunks, kind=unspool.Event):
    return [e for frame in frames_of(pipeline, chunks) for e in frame if isinstance(e, kind)]


def call(arguments, name="f"):
    return f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'


@pytest.mark.parametrize("pattern", PATTERNS)
@given(text=texts, longest=st.integers(1, 5), escaped=st.booleans())
def test_it_agrees_with_re_sub(pattern, text, longest, escaped):
    pipeline = HERMES | partial(redact, pattern=pattern, replacement='<">')
    output = text + call(json.dumps({"k": [text]}, ensure_ascii=escaped))
    plain = HERMES.parse(output)
    frames = frames_of(pipeline, groups(output, longest))
    check_calls(frames)
    message = gather(frames)
    assert message.content == re.sub(pattern, '<">', plain.content)
    assert [[*json.loads(c.arguments).values()] for c in message.tool_calls] == [
        [[re.sub(pattern, '<">', text)]] for _ in plain.tool_calls
    ]


@pytest.mark.usefixtures("unlogged")
@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
@given(data=st.data())
def test_the_stock_stages_keep_the_promises(format, data):
    text = "".join(" sk-1. Yes " if piece is None else piece for piece in data.draw(soups(format)))
    messages = []
    for chunks in [text], list(text):
        stock = unspool.pipeline_for(
            format, tools=SAMPLE_TOOLS, thinking=False, new_id=counting_ids()
        )
        frames = frames_of(stock | KEYS | break_loops | split_sentences, chunks)
        check_calls(frames)
        messages.append(gather(frames))
    assert messages[0] == messages[1]
    assert "sk-1" not in everything_in(messages[0])


def test_the_stock_stages_can_be_pickled():
    pipeline = pickle.loads(pickle.dumps(HERMES | KEYS | break_loops | split_sentences))
    assert pipeline.parse("Use sk-1. Go.").content == "Use [redacted]. Go."


def test_only_what_may_match_waits():
    frames = frames_of(HERMES | KEYS, ["Take", " s", "k-12", "3", " now"])
    assert ["".join(e.text for e in f) for f in frames[:5]] == [
        *("Take", " ", "", "", "[redacted] now")
    ]


def test_arguments_stream_and_keep_their_spelling():
    text = call(r'{"sk-a": "\u00e9 \u0073k-\u0062", "sk-b": [1.50, 4111], "z": "long text"}')
    pipeline = HERMES | stream_values | partial(redact, pattern=r"sk-\w+|41+", replacement="*")
    expected = r'{"*": "\u00e9 *", "*#2": [1.50, "*"], "z": "long text"}'
    assert check_chunkings(pipeline, text).tool_calls[0].arguments == expected
    assert len(events_of(pipeline, text, ArgumentsDelta)) > 30
    values = events_of(pipeline, text, ValueDelta)
    assert "".join(value.text for value in values if value.path == ("*",)) == "é *"
    assert events_of(HERMES | KEYS, text, ValueDelta) == []


@pytest.mark.parametrize(
    "text", [call(r'{"a": "\u0073k-hush" oops}'), call("{}", "sk-hush"), call('"sk-hush')[:-13]]
)
def test_no_other_event_holds_it(text):
    assert "hush" in repr(events_of(HERMES, text))
    assert "hush" not in repr(events_of(HERMES | KEYS, text))


def test_a_match_that_a_call_cuts_is_not_in_the_message():
    pipeline = HERMES | partial(redact, pattern="hunter2")
    assert check_chunkings(pipeline, f"hun{call('{}')}ter2").content == "hun[redacted]"


async def test_a_match_spans_other_events():
    note = Diagnostic("note", "A note.")
    given = [ContentDelta("s"), note, ContentDelta("k-1"), Finish("stop", "sk-2")]
    frames = await run_stage(KEYS, [[event] for event in given])
    assert frames[-1] == [ContentDelta("[redacted]"), note, Finish("stop", "[redacted]")]


def test_logprobs_come_only_where_they_do_not_spell_it():
    def logprobs(*tokens):
        others = [{"token": "x"}, {"token": "sk-1"}, {"token": "?", "bytes": list(b"sk-1")}]
        deltas = [TokenDelta(t, logprobs=[{"token": t, "top_logprobs": others}]) for t in tokens]
        return events_of(HERMES | KEYS, deltas, Logprobs)

    assert logprobs("a s", "k-", "1") == []
    assert logprobs("a") == [Logprobs([{"token": "a", "top_logprobs": [{"token": "x"}]}])]


def test_a_long_match_with_a_compiled_pattern_and_a_group():
    stage = partial(redact, pattern=re.compile(r"(SK)-\w+", re.I | re.A), replacement=r"\1")
    assert gather(frames_of(HERMES | stage, ["sk-", *["abcd"] * 2000, "é"])).content == "ské"


@pytest.mark.parametrize("pattern", ["(", "", b"a", None])
async def test_a_bad_pattern_is_named(pattern):
    with pytest.raises(unspool.UsageError, match="pattern"):
        await run_stage(partial(redact, pattern=pattern), [])


def test_an_answer_in_json_is_read_as_it_will_be_decoded():
    pipeline = HERMES | partial(redact, pattern=r"\bsk-\w+") | stream_values
    message = check_chunkings(pipeline, r'{"a": "x\nsk-1 \u0073k-2 \ud83d\ude00"}')
    assert message.content == r'{"a": "x\n[redacted] [redacted] \ud83d\ude00"}'
