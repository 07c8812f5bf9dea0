"""What one large request may cost the others."""

import asyncio
import json
import subprocess
import sys
import threading
import tracemalloc

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.gateways import ANSWER, gateway
from support.servers import eventually
from support.vocabularies import byte_level
from unspool.engines.upload import upload_of
from unspool.events import RequestError
from unspool.prompts import time_limit, tracing
from unspool.prompts.jinja import run_template
from unspool.requests.validation import SchemaCheck
from unspool.tokenizers.adapt import tokenizer_of
from unspool.tokenizers.aliases import AliasedEncoder, ids_from
from unspool.tokenizers.id_cache import IdCache

pytestmark = pytest.mark.anyio

MARKERS = ("<|im_end|>", "<think>", "<think>>", "<<think>")
ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
RECURSIVE = "{% macro f(n) %}{{ n and f(n - 1) ~ f(n - 1) }}{% endmacro %}{{ f(60) }}"


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def post(url, text, **more):
    body = {"messages": [{"role": "user", "content": text}], **more}
    async with httpx2.AsyncClient(trust_env=False) as client:
        return await client.post(url + "/v1/chat/completions", json=body)


def test_a_long_text_is_tokenized_by_the_call_that_frees_the_gil():
    backend, text = byte_level(MARKERS), "the <think> é\n" * 2000

    class OnlyBatches:
        encode_batch_fast = backend.encode_batch_fast

    assert ids_from(OnlyBatches, text) == backend.encode(text, add_special_tokens=False).ids


@given(
    st.lists(st.tuples(st.sampled_from([*MARKERS, "<", " ", "the"]), st.booleans())), st.booleans()
)
def test_quoting_stretches_give_the_ids_of_the_whole(parts, is_first):
    backend = byte_level(MARKERS)
    tokenizer = tokenizer_of(backend)
    expected = AliasedEncoder(backend, tokenizer.controls).encode(parts, is_first)
    assert [tokenizer.encode_parts(parts, is_first=is_first) for _ in range(2)] == [expected] * 2


def test_a_history_that_quotes_a_control_token_is_tokenized_once(monkeypatch):
    tokenizer, asked, encode = tokenizer_of(byte_level(MARKERS)), [], AliasedEncoder.encode
    monkeypatch.setattr(AliasedEncoder, "encode", lambda *a: asked.append(a[1]) or encode(*a))
    old, new = ([("<|im_end|>", True), (text, False)] for text in ("say <think>!", "and more"))
    tokenizer.encode_parts(old)
    tokenizer.encode_parts(old + new)
    assert asked == [old, new]


async def test_ids_are_shared_only_within_a_salt(monkeypatch):
    fresh, ids_of = [], IdCache.ids_of

    def watched(cache, text, encode):
        return ids_of(cache, text, lambda text: fresh.append(text) or encode(text))

    monkeypatch.setattr(IdCache, "ids_of", watched)
    counts = []
    async with gateway(*[ANSWER] * 5) as (url, _):
        for salt in "a", "b", None, "a", None:
            assert (await post(url, "A tenant's secret.", cache_salt=salt)).status_code == 200
            counts.append(sum("tenant's secret" in text for text in fresh))
    assert counts == [1, 2, 3, 3, 3]


@pytest.mark.parametrize("template", [ENDLESS, RECURSIVE])
def test_a_render_has_a_time_limit(template):
    with (
        pytest.raises(RequestError, match=r"more than 0\.01 seconds"),
        time_limit.time_limit(0.01, lambda: False),
    ):
        run_template(template, {}, {})
    assert run_template("{% for a in 'ab' %}{{ a }}{% endfor %}", {}, {}).text == "ab"


async def test_a_render_ends_when_its_client_leaves(monkeypatch):
    slow = threading.Event()
    template = (
        "{% if messages[0].content | length > 45000 %}" + ENDLESS + "{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "<|im_start|>assistant\n"
    )
    async with gateway("Hi", "Hi", model="hermes", template=template) as (url, _):
        await post(url, "hi")
        monkeypatch.setattr(tracing, "check_time", lambda: slow.set() or time_limit.check_time())
        leaving = asyncio.create_task(post(url, "x " * 25_000))
        await eventually(slow.is_set)
        leaving.cancel()
        assert (await post(url, "x " * 20_000)).status_code == 200


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": [1, 2], "stop": ["a"], "bias": {5: 1}, "none": [], "empty": {}},
        {"prompt": list(range(140_000)), "parts": [{"url": 'é"\n\ud800x' * 40_000}, "y" * 2**17]},
    ],
)
async def test_an_upload_is_the_bodys_json(body):
    size, content = await upload_of(body)
    data = content()
    data = data if isinstance(data, bytes) else b"".join([piece async for piece in data])
    assert (size, json.loads(data)) == (len(data), json.loads(json.dumps(body)))


async def test_an_upload_holds_no_copy_of_an_image():
    body = {"content_parts": [{"type": "image_url", "url": "A" * 8_000_000}]}
    tracemalloc.start()
    try:
        size, content = await upload_of(body)
        assert sum([len(piece) async for piece in content()]) == size
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such limit")
@pytest.mark.parametrize(("hard", "requests"), [(1024, 100), (256, 64)])
def test_the_limit_on_files_is_raised_or_fewer_requests_are_let_in(hard, requests):
    program = (
        "from resource import *; from unspool.cli.serve import _fitted_to_open_files as fit;"
        f"setrlimit(RLIMIT_NOFILE, (128, {hard})); print(fit(100), getrlimit(RLIMIT_NOFILE)[0])"
    )
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.split()[-2:] == [str(requests), str(hard)]


@pytest.mark.parametrize(
    ("rows", "is_unique"),
    [
        ([{"id": i} for i in range(20_000)], True),
        ([1, True, "1", [1], [True], 0, False, None, "None", {}, []], True),
        ([{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}], False),
    ],
)
def test_unique_items(rows, is_unique):
    check = SchemaCheck({"f": {"properties": {"rows": {"uniqueItems": True}}}})
    assert (check("f", {"rows": rows}) is None) == is_unique
