"""Files are read as they were meant or refused, and written without loss or leak."""

import json

import pytest

import unspool
from unspool.gateway.recorder import Recorder
from unspool.recordings import UnreadableFile


async def replayed(data, folder):
    (file := folder / "output.txt").write_bytes(data)
    return (await unspool.collect(unspool.replay(file, "hermes"))).content


async def recorded(file):
    await unspool.collect(unspool.record(unspool.pipeline_for("hermes"), ["Un ", "café"], file))


@pytest.mark.parametrize("data", [b"a\r\nb\n", b"a\nb\r\n", b"a\r\r\nb\r\r\n", b"a\rb\r", b"a\nb"])
async def test_line_ends_that_saving_changed_are_undone(data, tmp_path):
    assert await replayed(data, tmp_path) == "a\nb"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a\r\nb\nc", "line 2: its line ends are mixed"),
        ("Un café".encode("cp1252"), "line 1: it is not valid UTF-8"),
        ("Un café".encode("utf-16")[:-1], "not valid UTF-8 or UTF-16"),
    ],
)
async def test_text_that_could_be_misread_is_refused(data, cause, tmp_path):
    with pytest.raises(UnreadableFile, match=cause):
        await replayed(data, tmp_path)


async def test_a_recording_that_is_cut_inside_a_character_is_read_up_to_there(tmp_path):
    await recorded(file := tmp_path / "turn.jsonl")
    file.write_bytes(file.read_bytes().partition(b"caf")[0] + b"caf\xc3")
    assert [delta.text for _, delta in unspool.recordings.open_recording(file).steps] == ["Un "]


async def test_a_recording_that_was_made_an_array_still_replays(tmp_path):
    await recorded(file := tmp_path / "turn.jsonl")
    rows = list(map(json.loads, file.read_bytes().splitlines()))
    assert await replayed(json.dumps(rows, indent=2).encode(), tmp_path) == "Un café"


@pytest.mark.parametrize("kind", ["FUNCTION", " function ", "functions", None])
def test_a_function_with_a_misspelled_type_does_not_lose_its_schema(kind):
    with pytest.raises(unspool.RequestError, match=r"tools\[0\].type"):
        unspool.pipeline_for("hermes", tools=[{"type": kind, "function": {"name": "f"}}])


async def test_a_recording_is_private_and_never_replaced(tmp_path):
    await recorded(file := tmp_path / "turn.jsonl")
    first = file.read_bytes()
    with pytest.raises(FileExistsError):
        await recorded(file)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (first, 0o600)


async def test_so_are_the_gateways(tmp_path):
    recorder = Recorder(tmp_path / "recordings", "all", 1000)
    (await recorder.open("r1")).close()
    with pytest.raises(FileExistsError):
        await recorder.open("r1")
    paths = recorder.folder, recorder.folder / "r1.jsonl"
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o700, 0o600]
