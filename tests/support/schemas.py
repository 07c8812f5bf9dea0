"""Schemas as libraries and servers write them, with values that fit each and values that do not."""

from typing import Any, NamedTuple


class Case(NamedTuple):
    """The schema of the argument `x`. Its `$defs` move to the root."""

    schema: Any
    right: list
    wrong: list = ()

    @property
    def parameters(self):
        schema = dict(self.schema)
        definitions = schema.pop("$defs", {})
        return obj("x", x=schema) | {"$defs": definitions}


def obj(*required, **properties):
    schemas = {k: {"type": v} if isinstance(v, str) else v for k, v in properties.items()}
    return {"type": "object", "properties": schemas, "required": list(required)}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def string(**keywords):
    return {"type": "string", **keywords}


def array(items, **keywords):
    return {
        "type": "array",
        "items": {"type": items} if isinstance(items, str) else items,
    } | keywords


def either(*choices):
    return {"anyOf": [{"type": c} if isinstance(c, str) else c for c in choices]}


def described(name):
    """OpenAPI 3.0's way to describe a reference."""
    return {"allOf": [ref(name), {"description": "?"}]}


ISSUE = obj(title="string", **{k: described("Issue") for k in ("parent", "epic", "twin", "a", "b")})
PETS = {
    "Cat": obj("kind", "lives", kind={"const": "cat"}, lives={"type": "integer", "maximum": 9}),
    "Dog": obj("kind", kind={"const": "dog", "type": "string"}, good="boolean"),
}
UUID = "123e4567-e89b-12d3-a456-426614174000"
EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]"
    r"@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
AWKWARD = "a \"b\" 'c' \\ <d> é中😀\t\n\x01"

CASES = {
    "zod's optional": Case(either({"not": {}}, "integer"), [1], ["a", [1]]),
    "one key or the other": Case(
        obj(a="integer", b="boolean", c="integer")
        | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": True, "c": 2}],
        [{}, {"c": 1}, {"a": 1, "b": True}],
    ),
    "some key": Case(
        obj(b="integer", a="boolean") | {"minProperties": 1},
        [{"a": True}, {"b": 1}, {"b": 1, "a": True}, {"a": True, "b": 1}],
        [{}],
    ),
    "some entry": Case(
        {"type": "object", "additionalProperties": {"type": "integer"}, "minProperties": 1},
        [{"a": 1}, {"a": 1, "b": 2}],
        [{}],
    ),
    "text": Case(string(), ["", AWKWARD, "3", "null"]),
    "not empty": Case(string(minLength=1), ["a", "<", AWKWARD, "<a> f(parameter=1) think>"], [""]),
    "short": Case(
        string(minLength=2, maxLength=5), ['é"\n\\😀', "<|a|>", "ab"], ["a", "abcdef", '"' * 6]
    ),
    "ten": Case(string(maxLength=10), ["", "<|se</thé"], ["<|sep|abcde", "a" * 11]),
    "anchored": Case(
        string(pattern=r"^[A-Z]{2}-\d{1,4}$"), ["AB-12"], ["AB-", "AB-12345", "aAB-1"]
    ),
    "unanchored": Case(string(pattern="a+b"), ['é"ab\n', "aab"], ["ba"]),
    "prefix": Case(string(pattern="^https?://"), ['http://a/"b"<c>'], ["ftp://a", " http://"]),
    "alternatives": Case(string(pattern="^a$|^b|ab$"), ["a", "bx", "xab"], ["ax", "xb"]),
    "escapes in a pattern": Case(
        string(pattern=r'^"[é😀\\]\n\S$'), ['"é\n中', '"😀\n"'], ['"e\na']
    ),
    "pattern and length": Case(
        string(pattern="^[a-z_]+$", minLength=2, maxLength=64), ["a" * 64], ["a", "a" * 65, "A_"]
    ),
    "words": Case(string(pattern=r"^\w+$"), ["a_1", "é中"], ["a b"]),
    "date": Case(string(format="date"), ["2024-02-29", "1999-12-31"], ["2023-02-29", "2024-04-31"]),
    "date-time": Case(
        string(format="date-time"), ["2024-01-02T03:04:05.6Z", "2024-01-02T23:04:05-08:00"], ["now"]
    ),
    "uuid": Case(string(format="uuid"), [UUID, UUID.upper()], [UUID[1:]]),
    "enum": Case(
        {"enum": ["a", "b\"'\\", "é😀", "", 2, None]}, ["a", "b\"'\\", "é😀", "", 2, None], ["c", 3]
    ),
    "enum of containers": Case(
        {"enum": [[1, "a"], {"b": [], "a": 1.5}]}, [[1, "a"], {"b": [], "a": 1.5}], [[1], {}]
    ),
    "enums that meet": Case(
        {"allOf": [{"enum": [1, 2, True]}, {"enum": [2, 3, 1.0]}]}, [1, 2], [True, 3]
    ),
    "safe integer": Case(
        {"type": "integer", "exclusiveMinimum": 0, "maximum": 2**53 - 1},
        [1, 2**53 - 1],
        [0, 2**53, 1.5],
    ),
    "negative": Case(
        {"type": "integer", "minimum": -12.5, "exclusiveMaximum": -2}, [-12, -3], [-13, -2]
    ),
    "fraction": Case(
        {"type": "number", "minimum": 0, "maximum": 1},
        [0, 1.0, 0.1234567, 1e-07, 1e-300],
        [1.01, -1e-9, 1e22],
    ),
    "latitude": Case(
        {"type": "number", "minimum": -90, "maximum": 90.5}, [-90, 90.5, -1e-05], [90.51, -91]
    ),
    "positive": Case({"type": "number", "exclusiveMinimum": 0}, [1e-30, 1.5e300, 7], [0, 0.0, -1]),
    "bounds that meet": Case(
        {
            "allOf": [
                {"type": "number", "minimum": 1, "maximum": 9},
                {"type": "integer", "maximum": 4},
            ]
        },
        [1, 4],
        [5, 1.5],
    ),
    "optional": Case(either("boolean", "null"), [True, False, None], [1]),
    "text or bounded": Case(
        either("string", {"type": "integer", "minimum": 10}), ["a", "1a", 10], [3]
    ),
    "text or list": Case(either("string", array("string")), ["[draft] a", "{a,b}", ["a"]], [[1]]),
    "text or object": Case(either("string", obj("a", a="integer")), ["{a}", {"a": 1}], [{}]),
    "short text or null": Case(either(string(maxLength=3), "null"), ["abc", None], ["abcd"]),
    "anything or bounded": Case({"anyOf": [{"type": "integer"}, {}]}, ["a", 1, [None], {"a": {}}]),
    "no type": Case(
        {"properties": {"a": {"items": {"type": "integer"}}}}, [{"a": [1]}], [{"a": ["b"]}]
    ),
    "list": Case(array("integer", minItems=2, maxItems=3), [[1, 2], [1, 2, 3]], [[1], [1] * 4]),
    "long list": Case(
        array("boolean", maxItems=200), [[], [True] * 129, [True] * 200], [[True] * 201]
    ),
    "empty list": Case(array("integer", maxItems=0), [[]], [[1]]),
    "tuple": Case(
        {
            "type": "array",
            "prefixItems": [{"type": "integer"}, string()],
            "minItems": 2,
            "maxItems": 2,
        },
        [[1, "a"]],
        [[1], ["a", 1], [1, "a", 2]],
    ),
    "tuple and rest": Case(
        array("boolean", prefixItems=[string()]),
        [[], ["a"], ["a", True, False]],
        [[True], ["a", 1]],
    ),
    "closed tuple": Case(array(False, prefixItems=[string()]), [["a"]], [["a", "b"]]),
    "map": Case(
        {"type": "object", "additionalProperties": {"type": "integer"}},
        [{}, {"a": 1, "b-c": 2, 'é "d"': 3, "": 4}],
        [{"a": "b"}],
    ),
    "open": Case(
        obj(id="integer", idle="boolean") | {"additionalProperties": string()},
        [{"id": 1, "i": "a", "idl": "b", "idles": "c"}],
        [{"id": "a"}, {"idle": "a"}],
    ),
    "record": Case(
        {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": string()},
        [{"b": "", "a": ""}],
        [{"c": ""}],
    ),
    "keys by pattern": Case(
        {
            "type": "object",
            "patternProperties": {"^x-": {"type": "integer"}},
            "additionalProperties": False,
        },
        [{"x-a": 1}],
        [{"a": 1}, {"x-a": "b"}],
    ),
    "odd keys": Case(
        obj(**{"a-b": "integer", "c d": "integer", "é:\"'": "integer", "1": "integer"}),
        [{"a-b": 1, "c d": 2, "é:\"'": 3, "1": 4}],
    ),
    "orders": Case(
        obj("q", p="integer", z="integer", q="integer", a="integer"),
        [dict.fromkeys(keys, 1) for keys in ("pzqa", "apqz", "qapz", "q", "zq")],
        [{"p": 1}, {}, {"q": 1, "other": 1}],
    ),
    "discriminated": Case(
        {
            "oneOf": [ref("Cat"), ref("Dog")],
            "discriminator": {"propertyName": "kind"},
            "$defs": PETS,
        },
        [{"kind": "cat", "lives": 9}, {"kind": "dog"}],
        [{"kind": "cat"}, {"kind": "dog", "lives": 1}],
    ),
    "inherited": Case(
        {"allOf": [ref("Dog"), obj("age", age="integer", good={"const": True})], "$defs": PETS},
        [{"kind": "dog", "good": True, "age": 1}],
        [{"kind": "dog"}, {"kind": "dog", "good": False, "age": 1}],
    ),
    "recursive": Case(
        ref("Issue") | {"$defs": {"Issue": ISSUE}},
        [{"parent": {"epic": {"title": "a", "b": {}}}}],
        [{"parent": {"epic": 1}}],
    ),
    "any JSON, as pydantic has it": Case(
        array(ref("J"))
        | {
            "$defs": {
                "J": either("number", "null", array(ref("J")), {"additionalProperties": ref("J")})
            }
        },
        [[1, [None, {"a": [2.5]}]]],
        [[[True]]],
    ),
    "impossible members": Case(
        obj(a={"enum": []}, b={"type": "integer", "minimum": 2, "maximum": 1}, c=False, d="null"),
        [{"d": None}],
        [{"a": "a"}, {"b": 1}, {"c": 1}],
    ),
}

LOOSE = {
    "long": Case(
        string(minLength=3, maxLength=200), ["é" * 200, AWKWARD, '"' * 200], ["a" * 201, "\\n"]
    ),
    "zod's email": Case(string(format="email", pattern=EMAIL), ["a.b@c.de"], ["a.b"]),
    "unicode classes": Case(string(pattern=r"^\p{L}+$"), ["é"]),
    "posix classes": Case(string(pattern="^[[:alpha:]]+$"), ["a"]),
    "flags": Case(string(pattern="(?i)^a$"), ["A"]),
    "backreference": Case(string(pattern=r"^(?<q>a)\1$"), ["aa"]),
    "broken pattern": Case(string(pattern="(["), ["a"]),
    "exponential pattern": Case(string(pattern="^[ab]*a[ab]{30}$"), ["a" * 31], ["c"]),
    "long repetition": Case(string(pattern="^[a-z]{1,5000}$"), ["a" * 300], ["A"]),
    "empty range": Case({"type": "number", "minimum": 2, "maximum": 1}, [1.5], ["a"]),
    "empty length": Case(string(minLength=3, maxLength=2), ["a"]),
    "pattern against length": Case(string(pattern="^abc$", maxLength=2), ["abc"]),
    "empty enum": Case(string(enum=[]), ["a"]),
    "empty list": Case(array("integer", minItems=3, maxItems=2), [[1]]),
    "two types": Case({"allOf": [{"type": "integer"}, string()]}, [1]),
    "an enum meant for items": Case(array("string", enum=["a"]), [["a"]], [[1]]),
    "huge bounds": Case(
        {"type": "number", "minimum": -1.7976931348623157e308, "maximum": 10**400}, [1.5]
    ),
    "huge sizes": Case(array(string(maxLength=2**40), maxItems=2**40), [["a"]]),
    "nullable": Case(
        described("Dog") | {"nullable": True, "$defs": PETS}, [None, {"kind": "dog"}], [1]
    ),
    "draft 4": Case({"type": "integer", "minimum": 0, "exclusiveMinimum": True}, [1], [0]),
    "draft 7's tuple": Case(
        array([string()], additionalItems={"type": "null"}), [["a", None]], [["a", 1]]
    ),
    "circle": Case(ref("a") | {"$defs": {"a": ref("b"), "b": ref("a")}}, ["a"]),
    "wrong types of keywords": Case(
        {"type": "object", "properties": [], "required": "a", "anyOf": 1, "minimum": "1"},
        [{"a": 1}],
    ),
}
"""Schemas that are enforced only in part, that no value fits, or that only some validators know."""
