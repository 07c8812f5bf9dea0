import io
import json
import subprocess
import sys

import pytest

from support import DATA, tool
from unspool.cli import main

CAPTURE = str(DATA / "llama_server.sse")


@pytest.fixture
def replay(capsys, monkeypatch):
    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        status = main(["replay", *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


def test_the_installed_command_prints_the_call():
    command = [
        sys.executable,
        "-m",
        "unspool",
        "replay",
        CAPTURE,
        "--model",
        "kimi_k2",
        "--to",
        "message",
    ]
    message = json.loads(subprocess.check_output(command))
    assert message["reasoning"] == "I need the weather."
    assert message["tool_calls"][0]["function"] == {
        "name": "get_weather",
        "arguments": '{"city": "Paris"}',
    }


def test_pretty(replay):
    assert replay(CAPTURE, "--model", "kimi_k2")[1].splitlines() == [
        "reasoning",
        "  I need the weather.",
        "call get_weather (functions.get_weather:0)",
        '  {"city": "Paris"}',
        "finish tool_calls, 32 tokens",
    ]


def test_events_and_chat(replay):
    lines = replay(CAPTURE, "--model", "kimi_k2", "--to", "events", "--calls", "complete")[1]
    tags = [json.loads(line)["type"] for line in lines.splitlines()]
    assert tags[-4:] == ["call_start", "arguments_delta", "call_end", "finish"]
    assert replay(CAPTURE, "--model", "kimi_k2", "--to", "chat")[1].endswith("data: [DONE]\n\n")


@pytest.mark.parametrize("view", ["pretty", "events", "message", "chat"])
def test_the_models_text_cannot_act(replay, view):
    text = "[red]a[/red]\x1b[2J\x9b\r\u202e\nfinish stop<|im_end|>\x1b]0;x\x07"
    _, out, err = replay("-", "--model", "kimi_k2", "--to", view, stdin=text)
    assert "[red]a[/red]" in out
    assert set(out + err).isdisjoint("\x1b\x9b\r\u202e\x07")
    assert out.count("\nfinish stop") <= 1


def test_tools_and_thinking(replay, tmp_path):
    (tmp_path / "request.json").write_text(
        json.dumps({"tools": [tool("f", n="integer")]}), "utf-16"
    )
    text = "a</think><tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value></tool_call>"
    options = (
        "--model",
        "hy_v3",
        "--thinking",
        "--tools",
        tmp_path / "request.json",
        "--to",
        "message",
    )
    message = json.loads(replay("-", *options, stdin=text)[1])
    assert (message["reasoning"], message["tool_calls"][0]["function"]["arguments"]) == (
        "a",
        '{"n": 1}',
    )


def test_a_cut_recording_says_so(replay):
    cut = "".join((DATA / "recording_v1.jsonl").read_text("utf-8").splitlines(keepends=True)[:3])
    status, out, err = replay("-", "--to", "message", stdin=cut)
    assert (status, json.loads(out)["reasoning"][0]) == (0, "I")
    assert "cut off" in err


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["absent.sse"], 1, "absent.sse: No such file"),
        (["-"], 2, "give --model"),
        ([CAPTURE], 2, "--model"),
        ([CAPTURE, "--model", "kimi_k22"], 2, "Did you mean"),
        ([CAPTURE, "--model", "kimi_k2", "--tools", CAPTURE], 1, "line 1: it is not JSON"),
    ],
)
def test_errors_are_one_line(replay, arguments, status, cause):
    found, out, err = replay(*arguments, stdin="a")
    assert (found, out, err.count("\n")) == (status, "", 1)
    assert cause in err


def test_formats(capsys):
    assert main(["formats"]) == 0
    assert "kimi_k3" in capsys.readouterr().out
