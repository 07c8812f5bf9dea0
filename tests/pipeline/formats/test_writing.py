"""`Format.write` gives what a model writes before its stop token, and that reads back."""

import json

import pytest

import unspool
from support import tool
from support.own_templates import TEMPLATES
from support.strategies import FORMATS
from unspool import Message, ToolCall
from unspool.testing import check_chunkings, check_round_trip

CALL = ToolCall("", "f", '{"a": "b"}')


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_no_stop_token_is_written(format):
    # Kimi K3 closes its message, which ends the turn for a reader, and then writes its stop token.
    stops = {*format.table.end_tokens, *format.unspoken} - {"<|close|>message<|sep|>"}
    for calls in ([], [CALL], [CALL, CALL]):
        assert not format.write(Message("Hm.", "So.", calls), True).endswith(tuple(stops))


@pytest.mark.parametrize(
    ("name", "calls", "ending"),
    [
        ("harmony", [], "So."),
        ("harmony", [CALL], CALL.arguments),
        ("muse", [], "So."),
        ("muse", [CALL], "</atem:function_calls>"),
    ],
)
def test_the_last_message_is_left_for_the_stop_token_to_end(name, calls, ending):
    assert unspool.formats.format_for(name).write(Message("Hm.", "So.", calls)).endswith(ending)


@pytest.fixture(scope="module")
def cdata(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cdata")
    config = {"chat_template": TEMPLATES["cdata"].source, **TEMPLATES["cdata"].config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config), "utf-8")
    return unspool.load(str(folder))


@pytest.mark.parametrize("tools", [None, [tool("f", a="string", b="string")]])
@pytest.mark.parametrize("value", ["<![CDATA[", "]]>", "<![CDATA[x]]>", "x]]>", "<![CDATA[x", ""])
def test_a_value_that_spells_cdata_reads_back(cdata, value, tools):
    call = ToolCall("", "f", json.dumps({"a": value, "b": value}))
    check_round_trip(cdata, Message(tool_calls=[call]), tools=tools)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("<![CDATA[<x>]]>", ["<x>"]),
        ("x[y[0]]>", ["x[y[0]]>"]),
        ("<![CDATA[", []),
        ("<![CDATA[x", []),
    ],
)
def test_cdata_is_dropped_only_as_a_pair(cdata, written, read):
    pipeline = unspool.pipeline_for(cdata, thinking=False)
    message = check_chunkings(pipeline, f"<run=f><set=a>{written}</set></run>")
    assert [json.loads(call.arguments)["a"] for call in message.tool_calls] == read
    assert len(message.aborted_calls) == 1 - len(read)
