"""The JSON types, under the names that schemas give them."""

from typing import Final

import msgspec

# Schemas written by hand, or derived from other languages, use many words for a type.
_ALIASES: Final = {
    **dict.fromkeys(("string", "str", "text", "varchar", "char", "enum"), "string"),
    **dict.fromkeys(("boolean", "bool", "binary"), "boolean"),
    **dict.fromkeys(("array", "list"), "array"),
    **dict.fromkeys(("object", "dict", "map"), "object"),
    "double": "number",
    "null": "null",
}
_TYPES_OF_VALUES: Final = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_TEXT: Final = frozenset({"string"})


class Kinds(msgspec.Struct, frozen=True):
    """Allowed types, with "any" for a word that names none; and the string constants allowed."""

    types: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()
    only_words: bool = False
    """No string is allowed but those constants."""

    @property
    def only_text(self) -> bool:
        return self.types <= _TEXT


ONE_KIND: Final = {name: Kinds(frozenset({name})) for name in _TYPES_OF_VALUES.values()}
NOT_TEXT: Final = Kinds(frozenset(ONE_KIND) - _TEXT)


def json_type(value: object) -> str:
    return _TYPES_OF_VALUES.get(type(value), "any")


def type_named(word: object) -> str:
    name = word.strip().lower() if isinstance(word, str) else "null" if word is None else ""
    if name.startswith(("int", "uint", "long", "short", "unsigned")):
        return "integer"
    return "number" if name.startswith(("num", "float")) else _ALIASES.get(name, "any")
