import json
import random

import pytest

import unspool
from unspool.stages import break_loops, scan
from unspool.testing import check_chunkings
from unspool.wire import ChatEncoder, MessagesEncoder, ResponsesEncoder

GUARDED = unspool.pipeline_for("hermes", thinking=False) | break_loops


def prose(length):
    words = random.Random(length).choices(["so", "we", "check", "the", "sum", "again."], k=length)
    return " ".join(words)[: length - 1] + "\n"


def places(text):
    call = json.dumps({"name": "f", "arguments": {"a": text}})
    return text, f"<think>{text}</think>Hi.", f"<tool_call>{call}</tool_call>"


@pytest.mark.parametrize(
    "loop",
    ["again " * 400, "让我再想想。" * 400, prose(135) * 20, prose(2000) * 6, "0" * 37_000],
    ids=len,
)
def test_a_loop_ends_the_turn(loop):
    for text in places(loop):
        message = check_chunkings(GUARDED, text, cuts=2)
        assert (message.finish_reason, message.tool_calls) == ("length", [])
        assert "repetition" in [diagnostic.code for diagnostic in message.diagnostics]
        assert len(message.content + message.reasoning) < len(loop)


@pytest.mark.parametrize(
    "data",
    [
        "0" * 300,
        "-" * 3000,
        "A" * 5000,
        "| n/a | none yet | 0 |\n" * 200,
        json.dumps([[0] * 64] * 64),
        json.dumps([None] * 1000),
        "    self.assertTrue(queue.pop())\n" * 100,
        prose(400) + prose(240) * 6,
        " ".join(map(str, range(9999))),
    ],
    ids=len,
)
def test_data_passes(data):
    for text in places(data):
        message = GUARDED.parse(text)
        assert (message.finish_reason != "length", message.diagnostics) == (True, [])


def test_before_the_scanner_it_sees_a_loop_in_a_drafted_call():
    pipeline = unspool.pipeline_for("hermes").insert(break_loops, before=scan)
    text = '<think>Hm.\n<tool_call>{"name": "f", "arguments": {"a": "' + "again " * 400
    assert check_chunkings(pipeline, text, cuts=2).tool_calls == []
    with pipeline.parser() as parser:
        assert parser.feed(text)[-1].reason == "length"


@pytest.mark.parametrize(
    ("encoder", "ending"),
    [
        (ChatEncoder, b'"finish_reason":"length"'),
        (MessagesEncoder, b'"stop_reason":"max_tokens"'),
        (ResponsesEncoder, b'"reason":"max_output_tokens"'),
    ],
)
async def test_clients_see_a_limit_and_no_call(encoder, ending):
    text = places("again " * 400)[-1]
    sent = b"".join([data async for data in encoder("m").stream(GUARDED(list(text)))])
    assert ending in sent
    assert b"again" not in sent
