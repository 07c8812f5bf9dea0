"""What the clients must leave alone."""

import gzip
import sys

import httpx2
import pytest

import unspool
from support.providers import (
    ASKED,
    DONE,
    HEAD,
    LEAK,
    SSE,
    URL,
    Body,
    async_sdk,
    call,
    chunk,
    chunks_of,
    dumps,
    joined,
    more,
    provider,
    sdk,
    spelled,
    sse,
    through,
    whole,
)

CUSTOM = {"id": "c0", "type": "custom", "custom": {"name": "sh", "input": "ls {"}}
SIGNED = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
DETAIL = {"type": "reasoning.text", "text": "Hm.\n", "signature": "c2ln", "index": 0}


@pytest.mark.parametrize("model", ["gpt-4o", "openrouter/auto", "qwen/qwen3-8b", None, 7])
@pytest.mark.parametrize(
    "body",
    [
        sse(
            b": PROCESSING\n\n",
            chunk(role="assistant", content=""),
            chunk(reasoning="Hm."),
            chunk(content="Hi"),
            chunk("eos"),
            HEAD | {"choices": [], "usage": {"cost": 1}},
            DONE,
        ),
        sse(chunk(refusal="No."), chunk("content_filter")).replace(b"\n", b"\r\n"),
        sse(chunk("stop", tool_calls=[call('{ "a" :1 }', "other", "", index=0, **SIGNED)]), DONE),
        sse(chunk(content=5), chunk(tool_calls="x"), {"choices": 1}, {"choices": [None]}, [], DONE),
        sse(chunk(content="Hi"), b'data: {"cut'),
        b"<html>\n\n\xff",
        b"",
        whole(content=" Hi\n\n", reasoning="\nHm.\n", reasoning_details=[DETAIL]),
        whole(content=[{"type": "thinking", "thinking": [{"text": "Hm\n"}]}, {"text": "Hi"}]),
        whole(None, content="Hi", tool_calls=[]),
        whole("stop", tool_calls=[call(""), CUSTOM, call({"a": 1}, "other", "", **SIGNED)]),
        whole("function_call", content=None, function_call={"name": "f", "arguments": " {}\n"}),
        whole("stop", content=None, tool_calls=[call('[[{"x": 0.5}]]'), call("{}", id="c2")]),
        {"error": {"message": "in a 200"}},
    ],
)
def test_what_needs_no_change_passes_as_the_same_bytes(body, model):
    expected = dumps(body) if isinstance(body, dict) else body
    assert through(body, ASKED | {"model": model}).content == expected
    assert through(body, {"model": model}).content == expected


def test_a_patched_chunk_keeps_every_other_field_and_digit():
    event = (
        b': note\nid: 4\ndata: {"id":"g","cost":0.10000000000000000001,"big":%b,"choices":[{"new":'
        b'[1E+400],"delta":{"content":"%b","annotations":[{"a":1.0}]},"logprobs":{"content":[]}}]}\n\n'
    )
    given = event % (b"9" * 30, b"<think></think>Hi")
    assert through(given).content == event % (b"9" * 30, b"Hi")


def test_half_a_surrogate_pair_survives():
    chunks = chunks_of(
        through(sse(chunk(content="<think></think>\ud83d"), chunk("stop", content="\ude00")))
    )
    assert joined(chunks) == "\ud83d\ude00"


def test_held_calls_keep_their_fields_and_their_order():
    given = [
        chunk(tool_calls=[call("{", index=1, new=1)]),
        more(" }", 1, **SIGNED),
        chunk(tool_calls=[CUSTOM | {"index": 2}]),
        chunk(tool_calls=[{"index": 2, "custom": {"input": "a}"}}]),
        chunk(tool_calls=[call("", "undeclared", "c2", index=3)]),
    ]
    chunks = chunks_of(through(sse(*given, chunk("tool_calls"), DONE)))
    assert joined(chunks, "tool_calls") == [
        call("{ }", index=0, new=1, **SIGNED),
        CUSTOM | {"index": 1, "custom": {"name": "sh", "input": "ls {a}"}},
        call("", "undeclared", "c2", index=2),
    ]


@pytest.mark.parametrize(("rest", "is_kept"), [(", 2}]", False), ("}", False), ("}]", True)])
def test_streamed_arguments_may_be_a_whole_array(rest, is_kept):
    given = [
        chunk(tool_calls=[call('[{"x": 1', index=0)]),
        more(rest),
        chunk(tool_calls=[call("{}", id="c2", index=1)]),
    ]
    chunks = chunks_of(through(sse(*given, chunk("tool_calls"), DONE)))
    kept = [call('[{"x": 1}]', index=0)] * is_kept
    assert joined(chunks, "tool_calls") == [*kept, call("{}", id="c2", index=len(kept))]
    assert joined(chunks, "finish_reason") == "tool_calls"


def test_a_legacy_call_stays_one():
    pieces = [{"name": "f", "arguments": "{"}, {"arguments": "}"}]
    chunks = chunks_of(
        through(sse(*(chunk(function_call=p) for p in pieces), chunk("function_call")))
    )
    deltas = [delta for c in chunks if (delta := c["choices"][0]["delta"])]
    assert deltas == [{"function_call": {"name": "f", "arguments": "{}"}}]
    assert joined(chunks, "finish_reason") == "function_call"


def test_signed_reasoning_is_not_touched():
    given = chunk(reasoning="Hm.\n", reasoning_details=[DETAIL])
    chunks = chunks_of(through(sse(given, chunk("stop", content="Hi"), DONE)))
    assert (joined(chunks, "reasoning"), joined(chunks, "reasoning_details")) == ("Hm.\n", [DETAIL])
    assert not joined(chunks, "reasoning_content")


@pytest.mark.parametrize("body", [dumps(whole(content=LEAK)), sse(*spelled(LEAK), chunk("stop"))])
def test_the_headers_fit_the_new_body(body):
    packed = gzip.compress(body)
    headers = {"content-encoding": "gzip", "content-length": str(len(packed)), "x-request-id": "r"}
    response = through(packed, headers=headers | (SSE if body.startswith(b"data") else {}))
    assert b'"tool_calls"' in response.content
    assert response.headers["x-request-id"] == "r"
    assert "content-encoding" not in response.headers
    assert int(response.headers.get("content-length", len(response.content))) == len(
        response.content
    )
    assert response.elapsed.total_seconds() >= 0


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "responses", 200),
        ("GET", "chat/completions", 200),
        ("POST", "chat/completions", 429),
    ],
)
def test_other_requests_and_errors_are_untouched_and_unread(method, path, status):
    body = Body(sse(*spelled(LEAK)))
    client = unspool.http_client(transport=provider(body, status=status))
    with client.stream(method, f"{URL}/{path}", json=ASKED) as response:
        assert (response.status_code, body.read) == (status, 0)
        assert response.read() == body.blocks[0]


async def test_a_stream_is_read_as_it_comes_and_closed_with_ours():
    body = Body(*map(sse, spelled("One two three")))
    with sdk(body).chat.completions.create(**ASKED, stream=True) as stream:
        next(stream)
    assert (body.read, body.closed) == (1, True)
    body = Body(*body.blocks)
    async with await async_sdk(body).chat.completions.create(**ASKED, stream=True) as stream:
        await anext(stream)
    assert (body.read, body.closed) == (1, True)


def test_options_are_those_of_httpx():
    client = unspool.http_client(mounts={"all://provider.test": provider(whole(content=LEAK))})
    assert b'"tool_calls"' in client.post(f"{URL}/chat/completions", json=ASKED).content
    assert (client.timeout.read, client.follow_redirects) == (600, True)
    assert unspool.async_http_client(timeout=3).timeout == httpx2.Timeout(3)


def test_the_extra_is_named_when_it_is_missing(monkeypatch):
    monkeypatch.delitem(sys.modules, "unspool.http_clients.clients", raising=False)
    monkeypatch.setitem(sys.modules, "httpx2", None)
    with pytest.raises(unspool.UsageError, match=r"\[client\]"):
        unspool.http_client()
