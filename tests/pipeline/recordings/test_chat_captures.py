"""Chats that a server has already parsed."""

import json

import pytest

import unspool
from unspool import Message, ToolCall
from unspool.cli import main
from unspool.formats import format_for
from unspool.wire import ChatEncoder

CALL = ToolCall("functions.f:0", "f", '{"a": 1}')


def run(capsys, *arguments):
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("said", [Message("Hm.", "So.", [CALL]), Message("", "Just an answer.")])
def test_our_own_chat_output_is_read_back(said, tmp_path, capsys):
    raw, chat, whole = (tmp_path / name for name in ("raw.txt", "chat.sse", "whole.json"))
    raw.write_text(format_for("kimi_k2").write(said))
    chat.write_text(run(capsys, "replay", raw, "--model", "kimi_k2", "--to", "chat"))
    parsed = unspool.pipeline_for("kimi_k2").parse(raw.read_text())
    whole.write_text(json.dumps(ChatEncoder("kimi_k2").response(parsed)))
    for file in (chat, whole):
        assert json.loads(run(capsys, "replay", file, "--to", "message")) == said.to_openai()
        report = json.loads(run(capsys, "check", file, "--json"))
        assert (report["calls"]["complete"], report["diagnostics"]) == (len(said.tool_calls), {})


def test_a_chat_whose_content_is_raw_output_is_parsed_from_its_start(tmp_path, capsys):
    choice = {"delta": {"content": "Hm.</think>So."}, "finish_reason": "stop"}
    (tmp_path / "c.sse").write_text(f"data: {json.dumps({'choices': [choice]})}\n\n")
    found = run(capsys, "replay", tmp_path / "c.sse", "--model", "kimi_k2", "--to", "message")
    assert json.loads(found) == Message("Hm.", "So.").to_openai()
