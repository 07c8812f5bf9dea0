"""What decoding adds to msgspec: paths, nulls and lone surrogates."""

from typing import Literal

import pytest
from msgspec import Struct

from unspool import RequestError
from unspool.requests.fields import Name, decode


class Item(Struct):
    name: Name
    kind: Literal["a", "b"] = "a"
    extra: dict[str, int] | None = None


class Body(Struct):
    items: str | list[Item]
    n: int = 1


@pytest.mark.parametrize(
    ("body", "field", "problem"),
    [
        ([], "request", "must be an object, not a list"),
        ({}, "items", "must be a string or a list, not null"),
        ({"items": "", "n": True}, "n", "must be an integer, not true or false"),
        ({"items": "", "n": "\ud800"}, "n", "must be an integer, not a string"),
        ({"items": [{"name": "f"}, 1]}, "items[1]", "must be an object, not an integer"),
        ({"items": [{"name": ""}]}, "items[0].name", "must not be empty"),
        ({"items": [{"name": "f", "kind": 1}]}, "items[0].kind", "must be one of a, b; not 1"),
    ],
)
def test_an_error_names_the_value_at_fault(body, field, problem):
    with pytest.raises(RequestError) as caught:
        decode(body, Body, "request")
    assert (caught.value.field, str(caught.value)) == (field, f"{field} {problem}")


def test_nulls_and_lone_surrogates_are_accepted():
    item = {"name": "\ud800", "kind": None, "extra": {"\ud800": 1}, "\udfff": 0}
    decoded = decode({"items": [item], "n": None}, Body, "request")
    assert decoded == Body([Item("\ud800", "a", {"\ud800": 1})], 1)
