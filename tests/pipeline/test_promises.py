"""Promises 1 to 5 and 7, for every format."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unspool
from support.promises import check_any_ids, check_any_output, everything_in
from support.strategies import FORMATS, SAMPLE, SAMPLE_TOOLS, soups, token_soups, turns
from support.streams import calls_of, deliveries, frames_of, groups, message_of, with_text
from support.vocabularies import stand_in
from unspool import ArgumentsDelta, CallEnd, ContentDelta, Message, ReasoningDelta, ToolCall

pytestmark = [
    pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name),
    pytest.mark.usefixtures("unlogged"),
]
modes = st.sampled_from(["incremental", "complete", "together"])
seeds = st.integers(0, 999)

PLAIN_MARKUP = ("granite3", "hunyuan_a13b", "muse", "phi4_mini")
"""These have markers of ordinary text beside their content. Cut short, such a marker is text."""


def assert_says(found, message):
    assert (found.reasoning, found.content) == (message.reasoning, message.content)
    assert json.dumps(calls_of(found)) == json.dumps(calls_of(message))
    assert found.diagnostics == []
    assert found.finish_reason == ("tool_calls" if message.tool_calls else "stop")


@given(data=st.data(), calls=modes, seed=seeds)
def test_a_valid_message_comes_back_however_it_is_cut(format, data, calls, seed):
    message, options = data.draw(turns(format))
    text = format.write(message, options["thinking"])
    for longest in (1, 12):
        chunks = list(groups(text, longest, seed))
        assert_says(check_any_output(format, chunks, calls=calls, **options), message)


@given(data=st.data(), seed=seeds, lag=st.integers(1, 30))
def test_a_valid_message_comes_back_from_token_ids(format, data, seed, lag):
    message, options = data.draw(turns(format))
    tokenizer = options["tokenizer"] = stand_in(format)
    ids = tokenizer.encode(format.write(message, options["thinking"]))
    assert_says(check_any_ids(format, ids, seed, **options), message)
    assert_says(
        message_of(format, with_text(tokenizer, groups(ids, 3, seed), lag), **options), message
    )


@given(data=st.data(), calls=modes, seed=seeds, reason=st.sampled_from(["stop", "length"]))
def test_a_soup_never_raises_loses_or_invents(format, data, calls, seed, reason):
    soup = data.draw(soups(format))
    words = {at: f"~w{at}~" for at, piece in enumerate(soup) if piece is None}
    text = "".join(words.get(at, piece) for at, piece in enumerate(soup))
    options = {"tools": SAMPLE_TOOLS, "thinking": data.draw(st.booleans()), "calls": calls}
    options["tool_choice"] = data.draw(st.sampled_from(["auto", "auto", "none"]))
    options["limits"] = data.draw(st.sampled_from([unspool.Limits(), unspool.Limits(90, 20, 2, 1)]))
    check_any_output(format, list(text), reason, **options)
    message = check_any_output(format, list(groups(text, 9, seed)), reason, **options)
    kept = everything_in(message)
    assert [word for word in words.values() if word not in kept] == []
    if options["tool_choice"] == "none":
        assert not message.tool_calls


@given(data=st.data(), seed=seeds)
def test_a_soup_of_tokens_gives_one_message(format, data, seed):
    tokenizer, ids = stand_in(format), []
    for piece, is_real in data.draw(token_soups(format)):
        ids += tokenizer.encode(piece or "w", controls=is_real)
    check_any_ids(format, ids, seed, tokenizer=tokenizer, tools=SAMPLE_TOOLS, thinking=True)


def test_a_decision_on_a_marker_stands_whatever_comes_next(format):
    """The lexer relies on partial matching to tell it when to wait."""
    texts = {
        mark.text + tail for mark in format.table.marks for tail in ("\n\n\n", ' a="b" c="d">')
    }
    for mode, text in itertools.product(format.table.modes.values(), texts):
        verdicts = [mode.decide(text[:end], 0) for end in range(1, len(text) + 1)]
        assert len({verdict for verdict in verdicts if not verdict[0]}) <= 1, (mode.name, text)


@given(data=st.data())
def test_no_control_token_leaks_from_a_soup(format, data):
    """Between whole sentences of an answer, nothing suggests that a marker is only quoted."""
    tokens = sorted(format.table.tokens)
    soup = data.draw(st.lists(st.sampled_from([*tokens, "Word.", "\n"]), max_size=20))
    message = message_of(format, soup, thinking=False)
    visible = [call.name for call in message.tool_calls]
    visible += [] if message.reasoning else [message.content]  # it may have drafted a call
    assert not [token for token in tokens for text in visible if token in text]


def test_look_alikes_of_every_control_token_stay_text(format):
    tokenizer = stand_in(format)
    for token in sorted(tokenizer.controls):
        ids = tokenizer.encode(format.write(Message(content="a@b"), thinking=False))
        at = ids.index(*tokenizer.encode("@"))
        ids[at : at + 1] = tokenizer.encode(token, controls=False)
        for deltas in deliveries(tokenizer, ids):
            message = message_of(format, deltas, tokenizer=tokenizer, thinking=False)
            assert (message.content, message.diagnostics) == (f"a{token}b", [])


def test_a_control_token_misspelled_in_ordinary_ones_gives_one_message(format):
    tokenizer = stand_in(format)
    ids = tokenizer.encode(format.write(SAMPLE, thinking=True))
    spellings = {token: spelling for spelling, token in tokenizer.controls.items()}
    options = {"tokenizer": tokenizer, "tools": SAMPLE_TOOLS, "thinking": True}
    for at, token in enumerate(ids):
        if token in spellings:
            unended = tokenizer.encode(spellings[token][:-1], controls=False)
            check_any_ids(format, [*ids[:at], *unended, *ids[at + 1 :]], **options)


def test_a_cut_output_gives_only_the_calls_that_were_finished(format):
    text = format.write(SAMPLE, thinking=True)
    options = {"tools": SAMPLE_TOOLS, "thinking": True}
    for end in range(len(text)):
        message = check_any_output(
            format, [text[: end // 2], text[end // 2 : end]], "length", **options
        )
        assert message.finish_reason == "length"
        assert calls_of(message) == calls_of(SAMPLE)[: len(message.tool_calls)]
        # Framing and a bare "<" may be text; more of a marker may not.
        assert SAMPLE.reasoning.startswith(message.reasoning.rstrip("<[]\n"))
        if format.name in PLAIN_MARKUP:
            assert message.content.removeprefix(SAMPLE.content) in text[:end]
        else:
            assert SAMPLE.content.startswith(message.content.rstrip("<[]\n"))


@given(text=st.text("xyz é東", min_size=1, max_size=20))
def test_text_leaves_in_the_step_in_which_it_came(format, text):
    thinks = "reasoning" in format.table.modes
    call = ToolCall("", "f", json.dumps({"s": "~@"}))
    output = format.write(Message("~@" * thinks, "~@", [call]), thinking=True)
    deltas, expected = [], {}
    kinds = [ReasoningDelta] * thinks + [ContentDelta, ArgumentsDelta]
    *heads, tail = output.split("@")
    for head, kind in zip(heads, kinds, strict=True):
        deltas.append(head)
        for char in text:
            expected[len(deltas)] = (kind, char)
            deltas.append(char)
    frames = frames_of(format, [*deltas, tail], tools=SAMPLE_TOOLS, thinking=True)
    assert {at: (type(frames[at][0]), frames[at][0].text) for at in expected} == expected


@pytest.mark.parametrize("calls", ["incremental", "complete"])
def test_all_the_calls_of_a_delta_leave_in_its_frame(format, calls):
    text = format.write(SAMPLE, thinking=True)
    frame, _ = frames_of(format, [text], tools=SAMPLE_TOOLS, thinking=True, calls=calls)
    assert [event.name for event in frame if isinstance(event, CallEnd)] == ["f", "g"]
