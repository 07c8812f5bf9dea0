import io
import json
import os
import signal
import subprocess
import sys

import pytest

import unspool
from support import DATA, ROOT
from support.vocabularies import byte_level, encode, stand_in
from unspool import ContentDelta, TokenDelta
from unspool.cli import main
from unspool.recordings import Recording

CALL = (
    "Hm.</think><|tool_calls_section_begin|><|tool_call_begin|>functions.f:0"
    '<|tool_call_argument_begin|>{"a": "é"}<|tool_call_end|><|tool_calls_section_end|>'
)
CUT = CALL[: CALL.index("é")]
MALFORMED = CALL.replace('{"a"', '["a"')
KIMI = ("--model", "kimi_k2")


def lines(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def counts(complete=0, cut=0, malformed=0):
    return {"complete": complete, "cut": cut, "malformed": malformed}


@pytest.fixture
def save(tmp_path):
    def write(data, name="outputs.jsonl"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return path

    return write


@pytest.fixture
def check(capsys):
    def run(*arguments):
        status = main(["check", "--json", "--jobs", "1", *map(str, arguments)])
        out, err = capsys.readouterr()
        assert err == ""
        return status, json.loads(out)

    return run


@pytest.mark.parametrize("options", [(), KIMI])
def test_a_recording_brings_its_own_format(check, options):
    status, report = check(DATA / "recording_v1_declared.jsonl", *options)
    assert (status, report["calls"]) == (0, counts(1))


def test_counts_examples_and_status(check, save):
    path = save(lines(CALL, {"id": 7, "output": CUT}, {"raw": MALFORMED}, CUT))
    status, report = check(path, *KIMI)
    assert status == 1
    assert report["calls"] == report["streams"] == counts(1, 2, 1)
    cut = report["diagnostics"]["cut_call"]
    assert (cut["count"], [(e["line"], e["id"]) for e in cut["examples"]]) == (2, [(2, "7")])
    assert check(path, *KIMI, "--allow", "cut")[0] == 1
    assert check(path, *KIMI, "--allow", "cut", "--allow", "malformed")[0] == 0


def test_a_folder_of_every_kind(check, save, tmp_path):
    save((ROOT / "docs/examples/demo.jsonl").read_bytes(), "a/demo.jsonl")
    save((DATA / "llama_server.sse").read_bytes(), "a/capture.sse")
    save(b"\0", ".hidden")
    status, report = check(tmp_path, save(CALL, "plain.txt"), *KIMI)
    assert (status, report["streams"]) == (0, counts(3))


def test_reported_outputs_do_not_depend_on_chunking(check):
    _, report = check(DATA / "reported.jsonl")
    assert sum(report["streams"].values()) == (DATA / "reported.jsonl").read_bytes().count(b"\n")
    assert report["chunking"]["count"] == report["unreadable"]["count"] == 0


def test_bad_input_does_not_stop_the_rest(check, save, tmp_path):
    bad = {
        b'{"text": "cut': "not JSON",
        b'"\xff"': "UTF-8",
        b"[1]": "string or an object",
        b'{"answer": "x"}': "no output",
        b'{"text": 3}': "text is wrong",
        b'{"text": ["one", "two"]}': "its own line",
        b'{"token_ids": [1]}': "--tokenizer",
        b'{"text": "x", "thinking": "no"}': "thinking",
    }
    path = save(b"\n".join([*bad, lines(CALL).encode()]))
    others = tmp_path / "absent", save("", "empty"), save("a,b\n1,2\n", "a.csv")
    status, report = check(*others, path, *KIMI)
    assert (status, report["calls"]) == (1, counts(1))
    expected = [(None, "No such"), (None, "empty"), (None, "CSV"), *enumerate(bad.values(), 1)]
    for found, (line, cause) in zip(report["unreadable"]["examples"], expected, strict=True):
        assert found["line"] == line
        assert cause in found["message"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("title", ["", "my outputs\n", '{"text": "cut\n'])
def test_json_lines_are_known_under_any_name(check, save, encoding, title):
    path = save((title + lines(CALL, {"text": CALL})).encode(encoding), "outputs.txt")
    report = check(path, *KIMI)[1]
    assert (report["calls"], report["unreadable"]["count"]) == (counts(2), bool(title))


def test_standard_input(check, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines(CALL, CALL).encode())))
    assert check("-", *KIMI)[1]["calls"] == counts(2)


async def test_token_ids_keep_a_quoted_marker_as_text(check, save, tmp_path):
    tokenizer = stand_in("kimi_k2")
    ids = encode(tokenizer, ["東", {"ordinary": "</think>"}, CALL])
    deltas = [TokenDelta(None, ids[at : at + 3]) for at in range(0, len(ids), 3)]
    pipeline = unspool.pipeline_for("kimi_k2", tokenizer=tokenizer)
    await unspool.collect(unspool.record(pipeline, deltas, tmp_path / "turn.jsonl"))
    status, report = check(tmp_path / "turn.jsonl")
    assert (status, report["calls"], report["diagnostics"]) == (0, counts(1), {})


def test_workers_give_the_same_report(check, save, tmp_path):
    backend = byte_level(tuple(sorted(unspool.formats.format_for("kimi_k2").table.tokens)))
    backend.save(str(tmp_path / "tokenizer.json"))
    ids = backend.encode(CALL).ids
    path = save(lines(*[{"token_ids": ids}, {"text": CALL, "token_ids": ids}, CUT, 1] * 40))
    alone = check(path, *KIMI, "--tokenizer", tmp_path)
    assert (alone[1]["calls"], alone[1]["chunking"]["count"]) == (counts(80, 40), 0)
    assert check(path, *KIMI, "--tokenizer", tmp_path, "--jobs", 2) == alone


def test_a_dependence_on_chunking_is_found(check, save, monkeypatch):
    def redact(event):
        return ContentDelta("") if event == ContentDelta("secret") else event

    stock = Recording.pipeline
    monkeypatch.setattr(
        Recording, "pipeline", lambda *a, **k: stock(*a, **k) | unspool.map_events(redact)
    )
    status, report = check(save(lines("fine", "secret")), *KIMI, "--no-thinking")
    [found] = report["chunking"]["examples"]
    assert (status, found["line"]) == (1, 2)
    assert "content has 'secret' and not ''" in found["message"]


def test_the_text_report_is_inert(capsys, save):
    assert main(["check", str(save(lines({"id": "\x1b[2J", "text": CUT + "\x9b"}))), *KIMI]) == 1
    out = capsys.readouterr().out
    assert out.splitlines()[2].split() == ["calls", "0", "1", "0"]
    assert "outputs.jsonl, line 1 (\\u001b[2J)" in out
    assert out.replace("\n", "").isprintable()


@pytest.mark.parametrize("wrong", [("--jobs", "0"), ("--model", "nothing")])
def test_wrong_arguments(save, wrong):
    assert main(["check", str(save(lines(CALL))), *wrong]) == 2


def test_ctrl_c_under_the_progress_bar(save):
    pty = pytest.importorskip("pty")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "unspool", "check", save(lines(CALL) * 50_000), *KIMI]
    with subprocess.Popen(
        [*command, "--jobs", "2"],
        stderr=terminal,
        start_new_session=True,
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        env={**os.environ, "TERM": "xterm"},
    ) as process:
        shown = b""
        while shown.count(b"checking") < 3 and process.poll() is None:
            shown += os.read(screen, 1 << 16)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) == 130
    os.write(terminal, b"end")
    while not shown.endswith(b"end"):
        shown += os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert b"Traceback" not in shown
    assert b"Warning" not in shown


@pytest.mark.parametrize("choices", [["A", "B"], [{"label": "A"}], []])
def test_a_row_may_have_choices_of_its_own(check, save, choices):
    row = {"output": CALL, "choices": choices}
    status, report = check(save(lines(row, row)), *KIMI)
    assert (status, report["calls"]) == (0, counts(2))


def test_sglangs_whole_answers_are_told_from_its_chunks(check, save):
    def row(text, reason):
        return {"text": text, "meta_info": {"finish_reason": reason and {"type": reason}}}

    answers = check(save(lines(row(CALL, "stop"), row("Hm", "length"))), *KIMI)[1]
    chunks = check(save(lines(row("Hm", None), row(CALL, "stop"))), *KIMI)[1]
    assert (answers["streams"], chunks["streams"]) == (counts(1, 1), counts(1))


def test_a_recording_without_its_header_is_not_taken_for_outputs(check, save):
    _, rest = (ROOT / "docs" / "examples" / "demo.jsonl").read_bytes().split(b"\n", 1)
    status, report = check(save(rest), *KIMI)
    assert (status, report["streams"], report["unreadable"]["count"]) == (1, counts(), 1)


def test_wrong_tools_are_a_wrong_argument_even_with_no_model(capsys, save):
    outputs = save(lines({"output": CALL, "model": "kimi_k2"}))
    assert main(["check", str(outputs), "--tools", str(save("5", "tools.json"))]) == 2
    assert "tools must be a list" in capsys.readouterr().err
