"""What a release offered is still there."""

import json

import pytest

from support import DATA
from support.surface import public_names, words

RELEASED = json.loads((DATA / "released" / "surface.json").read_text("utf-8"))


def breaks(old, new):
    """How calls that suited the parameters `old` could fail, or change, with `new`."""
    old, new = old.split(), new.split()

    def name_of(parameter):
        return parameter.partition("=")[0]

    def find(parameter):
        name = name_of(parameter)
        return next((p for p in new if name_of(p) in (name, name.removeprefix("*"))), None)

    for position, parameter in enumerate(old):
        found = find(parameter)
        if found is None:
            yield f"{parameter} is gone"
        elif not parameter.startswith("*") and new.index(found) != position:
            yield f"{parameter} has moved"
        elif "=" in parameter and found.partition("=")[1:] != parameter.partition("=")[1:]:
            yield f"{parameter} has another default"
    for parameter in set(new) - set(map(find, old)):
        if "=" not in parameter and not parameter.startswith(("...", "**")):
            yield f"{parameter} is new and required"


def test_every_name_and_signature_stands():
    now = public_names()
    assert RELEASED["names"].keys() - now.keys() == set()
    faults = [
        f"{name}: {fault}"
        for name, parameters in RELEASED["names"].items()
        for fault in breaks(parameters or "", now[name] or "")
        if parameters is not None
    ]
    assert faults == []


def test_every_tag_code_format_flag_and_route_stands():
    assert set(RELEASED["words"]) - set(words()) == set()


@pytest.mark.parametrize("new", ["a *c=", "b=1 a *c=", "a b=2 *c=", "a b=1 *c", "a b=1 *c= *d"])
def test_a_changed_signature_is_noticed(new):
    assert list(breaks("a b=1 *c=", new))
    assert not list(breaks("a b=1 *c=", "a b=1 c= *d="))
