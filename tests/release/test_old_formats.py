"""Format files and recordings of each version give the message that they gave when written.

A case has what `to_json` wrote, a recording in that format, and the message of that turn. The
recording holds the declaration too, unless the format is built in.
"""

import json

import msgspec
import pytest

import unspool
from support import DATA
from unspool.formats import Format, format_for


def cases_of(version):
    text = (DATA / "released" / f"formats_v{version}.jsonl").read_text("utf-8")
    return [
        pytest.param(c, id=f"v{version}-{c['format']}") for c in map(json.loads, text.splitlines())
    ]


LATEST = json.loads(Format("a").to_json())["version"]
CASES = [case for version in range(1, LATEST + 1) for case in cases_of(version)]


def without_wording(message):
    codes = [diagnostic.code for diagnostic in message.diagnostics]
    return msgspec.structs.replace(message, diagnostics=[]), codes


@pytest.mark.parametrize("case", CASES)
async def test_a_stored_format_gives_the_message_that_it_gave(case, tmp_path):
    file, recording = tmp_path / "format.json", tmp_path / "turn.jsonl"
    file.write_text(json.dumps(case["file"]), "utf-8")
    recording.write_text(case["recording"], "utf-8")
    given = without_wording(msgspec.convert(case["message"], unspool.Message))
    assert without_wording(await unspool.collect(unspool.replay(recording))) == given
    assert without_wording(await unspool.collect(unspool.replay(recording, str(file)))) == given
    assert Format.from_json(format_for(file).to_json()) == format_for(file)


def test_deleted_fields_that_were_left_empty_are_dropped():
    calls = {"part": "Tagged", "call": ["<c>", "</c>"], "key": ["<k>", "="], "value": [None, ";"]}
    plain = {"part": "Format", "name": "a", "calls": calls}
    empty = {"read_header": None, "write_key": None, "implicit_value_ends": []}
    full = plain | {"grammar": None, "calls": calls | empty}
    assert Format.from_json(json.dumps(full)) == Format.from_json(json.dumps(plain))


@pytest.mark.parametrize(
    ("version", "cause"),
    [(LATEST + 1, "upgrade unspool"), *((v, "whole number") for v in (0, "2", True, None))],
)
def test_an_unknown_version_is_refused(version, cause):
    with pytest.raises(unspool.UsageError, match=cause):
        Format.from_json(json.dumps({"version": version, "part": "Format", "new_field": 1}))


def test_a_recording_with_a_later_declaration_is_refused(tmp_path):
    text = cases_of(LATEST)[0].values[0]["recording"]
    header, *rest = text.splitlines()
    header = json.loads(header)
    header["setup"]["declaration"]["version"] += 1
    (tmp_path / "turn.jsonl").write_text("\n".join([json.dumps(header), *rest]), "utf-8")
    with pytest.raises(unspool.SourceError, match="upgrade unspool"):
        unspool.replay(tmp_path / "turn.jsonl")
