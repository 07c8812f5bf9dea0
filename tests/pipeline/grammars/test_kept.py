"""A grammar is built once for all the requests that may share it, and for no others."""

import copy
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

import unspool
from unspool.formats import format_for
from unspool.grammars.arguments import ValueGrammars
from unspool.salted_cache import SaltedCache, salted


@pytest.fixture
def built(monkeypatch):
    """The schemas whose JSON arguments have been built."""
    schemas, build = [], ValueGrammars.json_arguments

    def watched(self, parameters):
        schemas.append(parameters)
        return build(self, parameters)

    monkeypatch.setattr(ValueGrammars, "json_arguments", watched)
    return schemas


def body_of(properties=None, **fields):
    """Unless `properties` are given, it has never been seen."""
    properties = properties or {uuid4().hex: {"type": "string", "maxLength": 5}}
    function = {"name": "f", "strict": True, "parameters": {"properties": properties}}
    tools = [{"type": "function", "function": function}]
    return {"messages": [{"role": "user", "content": "?"}], "tools": tools, **fields}


def test_equal_tools_are_built_once(built):
    body = body_of()
    later = json.loads(json.dumps(body)) | {"messages": [{"role": "user", "content": "And?"}]}
    first, second = (unspool.structural_tag(request, "kimi_k2") for request in (body, later))
    assert first == second
    assert first.gbnf is second.gbnf
    assert len(built) == 1


def test_only_the_same_salt_shares(built):
    body = body_of()
    salts = "a", "b", None, "a", None
    texts = [unspool.structural_tag(body | {"cache_salt": s}, "kimi_k2").gbnf for s in salts]
    assert len(set(texts)) == 1
    assert len(built) == len(set(map(id, texts))) == 3


def test_a_salt_must_be_a_string():
    with pytest.raises(unspool.RequestError, match="cache_salt"):
        unspool.structural_tag(body_of(cache_salt=1), "kimi_k2")


def test_all_that_shapes_a_grammar_tells_requests_apart():
    a, b = {"a": {"type": "array"}}, {"b": {"type": "array"}}
    bodies = [body_of({"a": {"const": value}}) for value in (1, True, 1.0, None, float("nan"))]
    bodies += [body_of(a | b), body_of(b | a), body_of(a)]
    bodies += [body_of(a, tool_choice="required"), body_of(a, parallel_tool_calls=False)]
    bodies += [body_of(a, response_format={"type": "json_object"})]
    grammars = [unspool.structural_tag(body, "kimi_k2") for body in bodies]
    variant = format_for("kimi_k2").replace(reserved=["<|other|>"])
    grammars += [unspool.structural_tag(body_of(a), variant)]
    for options in {}, {"after_reasoning": True}:
        grammars += [unspool.structural_tag(body_of(a), "kimi_k3", **options)]
    assert len(set(map(json.dumps, grammars))) == len(grammars)


def test_what_a_caller_changes_reaches_no_other_request():
    body = body_of()
    original = copy.deepcopy(body)
    changed = unspool.structural_tag(body, "kimi_k2")
    expected = json.dumps(changed)
    changed["format"].clear()
    changed["format"].update(type="const_string", value="mine")
    body["tools"][0]["function"]["parameters"]["properties"].clear()
    assert changed.gbnf == 'root ::= "mine"\n'
    other = unspool.structural_tag(original, "kimi_k2")
    assert json.dumps(other) == expected
    assert "mine" not in other.gbnf
    assert pickle.loads(pickle.dumps(other)).gbnf == other.gbnf


def test_threads_wait_for_the_one_that_makes_a_value():
    cache, together, made = SaltedCache(1000), threading.Barrier(8), []

    def make():
        made.append(sum(range(500_000)))  # long enough for the others to get a turn
        return object()

    def ask(_):
        together.wait()
        return cache.once("key", make, lambda value: 1)

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(ask, range(8)))) == len(made) == 1


def test_all_salts_share_one_capacity():
    cache = SaltedCache(100)
    for salt in "abcde":
        with salted(salt):
            cache.put("key", salt, 25)
    cache.put("huge", "value", 26)
    kept = []
    for salt in "abcde":
        with salted(salt):
            kept.append(cache.get("key"))
    assert (kept, cache.get("huge")) == ([None, *"bcde"], None)
