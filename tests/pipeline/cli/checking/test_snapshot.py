import json
import shutil

import pytest

from support import DATA
from unspool.cli import main

CALL = '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'
ROWS = [
    {"id": "q1", "raw": CALL},
    {"id": "q2", "raw": "Hi \ud800\u2028"},
    CALL[:-20],
    "Yes.",
    "Yes.",
]
SAMPLE = DATA / "snapshot_v1.jsonl"


@pytest.fixture
def pinned(tmp_path):
    return tmp_path / "pinned.jsonl"


@pytest.fixture
def check(tmp_path, pinned, capsys):
    def run(source, *options):
        if isinstance(source, list):
            rows, source = source, tmp_path / "rows.jsonl"
            source.write_text("".join(json.dumps(row) + "\n" for row in rows))
        common = ["--model", "hermes", "--jobs", "1", "--snapshot", str(pinned)]
        return main(["check", str(source), *common, *options]), "".join(capsys.readouterr())

    return run


def test_it_is_written_once_and_the_order_of_rows_does_not_count(check, pinned, tmp_path):
    assert check(ROWS)[0] == 0
    assert pinned.read_bytes() == SAMPLE.read_bytes()
    assert pinned.stat().st_mode & 0o777 == 0o600
    assert check(ROWS[::-1])[0] == 0
    assert {path.name for path in tmp_path.iterdir()} == {"pinned.jsonl", "rows.jsonl"}


def test_it_prints_what_changed(check, pinned):
    shutil.copy(SAMPLE, pinned)
    rows = [{"id": "q1", "raw": CALL.replace("1", "2")}, {"id": "q3", "raw": "New\x1b"}, *ROWS[2:]]
    status, out = check(rows)
    assert status == 1
    assert 'changed: q1\n  - tool_calls: f({"a": 1})\n  + tool_calls: f({"a": 2})\n\n' in out
    assert "missing: q2\n" in out
    assert "added: q3\n  + content: 'New\\x1b'" in out
    assert pinned.read_bytes() == SAMPLE.read_bytes()
    changes = json.loads(check(rows, "--json")[1])["changes"]
    assert [change["kind"] for change in changes] == ["changed", "missing", "added"]


def test_one_of_two_equal_rows_is_missed(check, pinned):
    shutil.copy(SAMPLE, pinned)
    status, out = check(ROWS[:-1])
    assert status == 1
    assert "snapshot: 1 missing" in out


def test_a_long_text_is_shown_where_it_differs(check):
    check([{"id": "q", "raw": "word " * 99 + "old"}])
    assert "word new'" in check([{"id": "q", "raw": "word " * 99 + "new"}])[1]


def test_a_folder_can_move_and_hold_its_snapshot(check, tmp_path):
    folder = tmp_path / "turns"
    shutil.copytree(DATA / "granite_recordings", folder)
    assert check(folder, "--fast", "--snapshot", str(folder / "pins.jsonl"))[0] == 0
    moved = folder.rename(tmp_path / "moved")
    options = "--fast", "--snapshot", str(moved / "pins.jsonl")
    assert check(moved, *options)[0] == 0
    (moved / "three_clean_calls.jsonl").unlink()
    assert "missing: three_clean_calls.jsonl" in check(moved, *options)[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_windows_saves_it(check, pinned, encoding):
    pinned.write_text(SAMPLE.read_text() + "\n", encoding, newline="\r\n")
    assert check(ROWS)[0] == 0


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "lacks a snapshot's header"),
        (lambda text: text[:-9], "line 6: the snapshot is damaged"),
        (lambda text: text + "<<<<<<< HEAD\n", "line 7: the snapshot is damaged"),
        (lambda text: text.replace('"content"', '"contnet"'), "contnet"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2"),
    ],
)
def test_a_damaged_one_is_reported_and_kept(check, pinned, damage, cause):
    pinned.write_text(text := damage(SAMPLE.read_text()))
    status, out = check(ROWS)
    assert status == 1
    assert cause in out
    assert pinned.read_text() == text


def test_none_is_written_while_a_row_is_unreadable(check, pinned):
    status, out = check([*ROWS, {"id": "no output"}])
    assert status == 1
    assert "was not written" in out
    assert not pinned.exists()


def test_fast_gives_the_same_report_but_for_chunking(capsys):
    reports = []
    for options in ([], ["--fast"]):
        main(["check", str(DATA / "reported.jsonl"), "--json", "--jobs", "1", *options])
        reports.append(json.loads(capsys.readouterr().out))
    assert reports[1] == reports[0] | {"chunking": None}
