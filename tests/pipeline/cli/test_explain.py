import json
import re

import pytest

from support import DATA
from unspool.cli import main

CALL = '<tool_call>\n{"name": "f", "arguments": {"a": "b"}}\n</tool_call>'
REAL = DATA / "granite_recordings"


@pytest.fixture
def explain(tmp_path, capsys):
    def run(source, model="hermes"):
        if isinstance(source, str):
            row, source = {"format": model, "raw": source}, tmp_path / "row.jsonl"
            source.write_text(json.dumps(row))
        assert main(["replay", str(source), "--explain"]) == 0
        return capsys.readouterr().out

    return run


def pointed(out):
    """What stands above each row of carets, and the note that comes with them."""
    found, lines = [], out.splitlines()
    for number, line in enumerate(lines):
        if line[30:32] == "| ":
            text = line
        elif carets := re.match(r" +(\^+) ?(.*)", line):
            found.append((text[slice(*carets.span(1))], carets[2] or lines[number + 1].strip()))
    return found


def test_each_marker_has_its_role_and_channel(explain):
    rows = [line.split() for line in explain(f"<think>Hm.</think>{CALL}").splitlines()]
    assert ["reasoning", "|", "Hm."] in rows
    assert ["reasoning", "reasoning_close", "|", "</think>"] in rows
    assert ["content", "call_open", "|", "<tool_call>"] in rows


@pytest.mark.parametrize(
    ("model", "raw", "why"),
    [
        ("hermes", "Write `<tool_call>` first.", "in a code span"),
        ("hermes", f"So:\n```\n{CALL}\n```\nDone.", "in a code fence"),
        ("hermes", f"<think>Maybe.\n{CALL}\nNo.</think>Hi.", "a draft in reasoning"),
        ("hermes", "word " * 100 + "the <tool_call> tag opens it.", "in mid-sentence"),
        ("hermes", "A stray ` and the <tool_call> tag.", "in mid-sentence"),
        ("hermes", CALL.replace('"b"', '"<tool_call>"'), "inside a JSON string"),
        (
            "qwen3_coder",
            "<tool_call>\n<function=f>\n<parameter=a>\nsay <tool_call> now\n</parameter>\n"
            "</function>\n</tool_call>",
            "inside a raw value",
        ),
    ],
)
def test_it_says_why_a_marker_did_not_count(explain, model, raw, why):
    out = explain(raw, model)
    text, note = pointed(out)[0]
    assert text == "<tool_call>"
    assert note.startswith("not a marker")
    assert note.endswith(why)
    assert "Another format" not in out


def test_ordinary_tokens(explain):
    text, note = pointed(explain(REAL / "tool_call_spelled_with_ordinary_tokens.jsonl"))[0]
    assert text == "<tool_call>"
    assert "ordinary tokens" in note


def test_an_aborted_call_is_shown_where_it_went_wrong(explain):
    [(text, note)] = pointed(explain(REAL / "invalid_escape_in_regex.jsonl"))
    assert text == "."
    assert note.startswith("call to grep aborted, invalid_json: ")


def test_a_diagnostic_points_at_its_text_and_not_at_the_marker_after_it(explain):
    raw = "<tool_call>\n<function=f>\n</function>oops</tool_call>"
    [(text, note)] = pointed(explain(raw, "qwen3_coder"))
    assert text == "oops"
    assert note.startswith("stray_text")


@pytest.mark.parametrize("path", sorted(REAL.iterdir())[::3], ids=lambda path: path.stem)
def test_no_other_format_is_named_for_a_real_turn(explain, path):
    assert "Another format" not in explain(path)


def test_no_other_format_is_named_for_counting_a_quoted_marker(explain):
    assert "Another format" not in explain("The </think> tag ends it.")


def test_it_names_the_format_that_fits(explain):
    assert "hermes" in explain(f"<think>Hm.</think>{CALL}", "kimi_k2").partition("Another")[2]


def test_it_names_the_format_whose_syntax_was_only_tolerated(explain):
    assert "hermes" in explain(CALL, "qwen3_coder").partition("Another")[2]


def test_a_capture(capsys):
    assert main(["replay", str(DATA / "llama_server.sse"), "--model", "hermes", "--explain"]) == 0
    assert "--model kimi_k2" in capsys.readouterr().out


def test_model_text_stays_text(explain, monkeypatch):
    raw = "[bold]a[/bold]\x1b[2J\r\nfinish stop"
    out = explain(raw)
    assert "| [bold]a[/bold]\\u001b[2J\\u000d↵\n" in out
    assert "| finish stop\n" in out
    assert "\x1b" not in out
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    out = explain(raw)
    assert "\x1b[1m" in out
    assert "\x1b[2J" not in out


def test_a_failed_stream_is_shown_up_to_its_failure(tmp_path, capsys):
    path = tmp_path / "cut.sse"
    path.write_text('data: {"choices": [{"index": 0, "text": "Hello"}]}\n\n')
    assert main(["replay", str(path), "--model", "hermes", "--explain"]) == 1
    out, err = capsys.readouterr()
    assert "| Hello" in out
    assert "finish" in err


def test_a_parsed_chat_is_refused(tmp_path, capsys):
    main(["replay", str(REAL / "three_clean_calls.jsonl"), "--to", "chat"])
    (path := tmp_path / "chat.sse").write_text(capsys.readouterr().out)
    assert main(["replay", str(path), "--model", "granite4", "--explain"]) == 1
    assert "no raw text" in capsys.readouterr().err
