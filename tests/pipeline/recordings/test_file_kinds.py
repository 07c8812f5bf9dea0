"""`replay` and `check` agree on what a file is, and take nothing else for a model's words."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import pickle
import tarfile
import zipfile

import pytest

import unspool
from unspool.cli import main
from unspool.recordings import UnreadableFile, open_recording
from unspool.recordings.reading import read_recording

CALL = (
    "Hm.\n</think><|tool_calls_section_begin|><|tool_call_begin|>functions.f:0"
    '<|tool_call_argument_begin|>{"a": "é"}<|tool_call_end|><|tool_calls_section_end|>'
)
KIMI = ("--model", "kimi_k2")
CHOICE = {"index": 0, "text": CALL, "finish_reason": "stop"}
COMPLETION = {"choices": [CHOICE]}
ROWS = {
    "string": CALL,
    "output": {"id": 1, "output": CALL},
    "completion": COMPLETION,
    "chat": {"choices": [{"message": {"content": CALL}, "finish_reason": "stop"}]},
    "batch": {"custom_id": "a", "response": {"status_code": 200, "body": COMPLETION}},
    "llama": {"content": CALL, "stop": True, "tokens_predicted": 9},
    "sglang": {"text": CALL, "meta_info": {"finish_reason": {"type": "stop"}}},
}
LAYOUTS = {
    "lines": lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
    "array": json.dumps,
    "indented": lambda rows: json.dumps(rows, indent=2),
    "a row a line": lambda rows: "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]",
    "jq": lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows),
}


@pytest.fixture
def run(tmp_path, capsys):
    def command(command, data, name, *options):
        path = tmp_path / name
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        fixed = ("--json", "--jobs", "1") if command == "check" else ("--to", "events")
        status = main([command, str(path), *fixed, *map(str, options or KIMI)])
        out, err = capsys.readouterr()
        if command == "check":
            return status, json.loads(out)
        return status, [json.loads(line) for line in out.splitlines()], err

    return command


def joined(events, kind="arguments_delta"):
    return "".join(event["text"] for event in events if event["type"] == kind)


def assert_calls(run, data, name, count):
    status, events, err = run("replay", data, name)
    assert (status, joined(events), err) == (0, '{"a": "é"}' * count, "")
    status, report = run("check", data, name)
    assert (status, report["calls"]["complete"], report["diagnostics"]) == (0, count, {})


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("count", "name"), [(1, "a.json"), (3, "a.jsonl"), (3, "unnamed")])
def test_outputs_and_whole_responses(run, row, layout, count, name):
    assert_calls(run, LAYOUTS[layout]([ROWS[row]] * count), name, count)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_chunks_are_one_stream_in_any_layout(run, layout):
    chunks = [{"choices": [{"text": text}]} for text in (CALL[:9], CALL[9:])]
    assert_calls(run, LAYOUTS[layout]([*chunks, {"choices": [CHOICE | {"text": ""}]}]), "a.json", 1)


def test_each_choice_is_a_stream(run):
    assert_calls(run, json.dumps({"choices": [CHOICE, CHOICE | {"index": 1}]}), "a.json", 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("ending", ["\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("layout", ["lines", "indented"])
def test_outputs_as_people_save_them(run, encoding, ending, layout):
    text = "\n" + LAYOUTS[layout]([COMPLETION] * 2) + "\n\n"
    assert_calls(run, text.replace("\n", ending).encode(encoding), "a.txt", 2)


@pytest.mark.parametrize("cut", [2, 20])
def test_an_array_that_was_cut_is_read_up_to_there(run, cut):
    data = LAYOUTS["a row a line"]([CALL] * 3)[:-cut]
    status, report = run("check", data, "a.json")
    [fault] = report["unreadable"]["examples"]
    assert (status, report["calls"]["complete"], fault["line"]) == (1, 3 if cut == 2 else 2, 4)


def test_replay_goes_on_after_a_bad_row(run):
    rows = [CALL, {"answer": 1}, {"error": {"message": "overloaded"}}, CALL]
    status, events, err = run("replay", LAYOUTS["lines"](rows), "a.jsonl")
    assert (status, joined(events)) == (1, '{"a": "é"}' * 2)
    assert "line 2: it has no output" in err
    assert "overloaded" in err


def table(delimiter=",", title="", columns=("id", "output")):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([columns, ("a", CALL)[-len(columns) :]])
    return title + file.getvalue()


def zipped(member):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(member, CALL)
    return file.getvalue()


def tarred():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    return file.getvalue()


FOREIGN = [
    (table(), "a.csv", "CSV"),
    (table(), "a.jsonl", "CSV"),
    (table(";", "My run\n\n"), "unnamed", "CSV"),
    (table("\t").encode("utf-16"), "a.txt", "TSV"),
    (table(columns=("output",)), "unnamed", "CSV"),
    (table(columns=("n", "said")), "unnamed", "CSV"),
    (zipped("xl/workbook.xml"), "a.xlsx", "spreadsheet"),
    (zipped("a.txt"), "a.jsonl", "zip"),
    (gzip.compress(b"a"), "a.jsonl", "gzip"),
    (bz2.compress(b"a"), "a", "bzip2"),
    (lzma.compress(b"a"), "a", "xz"),
    (tarred(), "a", "tar"),
    (pickle.dumps([CALL]), "a", "pickle"),
    (b"PAR1\x15\x04", "a", "Parquet"),
    (b"abc\0\1\2", "a", "binary"),
    ('{"answer": "x"}\n' * 2, "unnamed", "no output"),
    ('{"messages": []}', "a.json", "no output"),
    ("[]", "a.json", "empty"),
]


@pytest.mark.parametrize(("data", "name", "kind"), FOREIGN, ids=[case[2] for case in FOREIGN])
def test_what_is_not_read_is_refused_by_name(run, data, name, kind):
    status, events, err = run("replay", data, name)
    assert (status, events) == (1, [])
    assert kind in err.partition(name + ":")[2] + err.partition(", line")[2]
    status, report = run("check", data, name)
    assert (status, sum(report["streams"].values())) == (1, 0)
    assert kind in report["unreadable"]["examples"][0]["message"]


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "f", "parameters": {"text": "a"}}',
        '[{"name": "f", "arguments": {}}]',
        '{\n  "response": "yes"\n}',
        '["a", "b"]',
        '"Hello."',
        'He said:\n"Hello."',
        "[1] A source.",
        "Sure, answer below\nYes, it is.",
        "name,age\nAda,36",
        "```csv\nid,text\n1,a\n```",
        "| id | text |\n|---|---|",
    ],
)
def test_a_models_own_json_or_table_stays_its_words(run, text):
    assert joined(run("replay", text, "a.txt")[1], "content_delta") == text
    assert run("check", text, "a.txt")[1]["streams"]["complete"] == 1


TOOL = {"name": "f", "inputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}}}


@pytest.mark.parametrize(
    "tools", [TOOL, [TOOL], {"tools": [TOOL]}, {"id": 1, "result": {"tools": [TOOL]}}]
)
def test_mcps_tools(run, tmp_path, tools):
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    text = "<tool_call>\n<function=f>\n<parameter=n>\n3\n</parameter>\n</function>\n</tool_call>"
    options = ("--model", "qwen3_coder", "--tools", tmp_path / "tools.json")
    assert json.loads(joined(run("replay", text, "a.txt", *options)[1])) == {"n": 3}


async def test_the_library_opens_one_output_with_its_options(tmp_path):
    path, row = tmp_path / "a.jsonl", {"output": "Hi", "model": "kimi_k2", "thinking": False}
    path.write_text(json.dumps(row))
    assert (await unspool.collect(unspool.replay(path))).content == "Hi"
    path.write_text(json.dumps([row, row]))
    with pytest.raises(UnreadableFile, match="several outputs"):
        open_recording(path)


def test_a_live_capture_is_read_as_it_arrives():
    reading, writing = os.pipe()
    os.set_blocking(reading, False)  # so that reading ahead fails, and does not hang
    with open(reading, "rb") as pipe, open(writing, "wb", buffering=0) as engine:
        engine.write(b'data: {"choices": [{"text": "a"}]}\n\n')
        steps = iter(read_recording(pipe, "pipe").steps)
        assert next(steps)[1].text == "a"
        engine.write(b'data: {"choices": [{"text": "b"}]}\n\n')
        assert next(steps)[1].text == "b"
