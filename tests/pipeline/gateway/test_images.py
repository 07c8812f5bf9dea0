"""Images from each protocol to each engine, and what becomes of those that cannot go."""

import contextlib
import json

import httpx2
import pytest
from starlette.responses import JSONResponse

from support import ROOT, reference
from support.gateways import ANSWER, written
from support.pictures import asking, image, png, screenshots
from support.servers import ScriptedEngine, serving
from support.vocabularies import byte_level, kimi, stand_in
from unspool.engines import LlamaServer, Sglang, Vllm
from unspool.formats import format_for
from unspool.gateway import create_app
from unspool.recordings import open_recording
from unspool.tokenizers.adapt import tokenizer_of

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
PLACEHOLDER, PAD, NOTE = "<|kimi_image_placeholder|>", "<|media_pad|>", "[Image omitted: "
K3 = tokenizer_of(byte_level(tuple(dict.fromkeys((*stand_in("kimi_k3").controls, PAD)))))
SEEING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for p in m.content %}{{ '<see><pad>' if p.type == 'image' else p.text }}"
    "{% endfor %}{% endif %}<|im_end|>{% endfor %}<|im_start|>assistant\n"
)
BLIND = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"


@contextlib.asynccontextmanager
async def served(kind=Vllm, model="kimi_k3", tokenizer=K3, refusal=None, **options):
    """A function that posts to the gateway, and the engine. `refusal` answers each image."""
    engine = ScriptedEngine(tokenizer or K3, written(ANSWER, model))

    async def upstream(scope, receive, send):
        refuses = refusal and scope["path"] == "/inference/v1/generate"
        await (refusal if refuses else engine)(scope, receive, send)

    async with serving(upstream) as url:
        app = create_app(model, kind(url), tokenizer=tokenizer, **options)
        async with client_of(app) as client:
            yield (lambda body, path=CHAT: client.post(path, json=body)), engine


def client_of(app):
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")


def sent_images(engine):
    body = engine.requests[-1][1]
    return body.get("image_data") or [part["url"] for part in body.get("content_parts", ())]


def refusal_in(response):
    assert response.status_code == 400
    message = response.json()["error"]["message"]
    assert message.startswith("Could not process image")
    return message


def on_each_protocol(asked, returned):
    """One conversation, with an image from the user and one from a tool."""

    def block(url):
        source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
        return {"type": "image", "source": source}

    chat = screenshots(returned)
    chat["messages"][0]["content"] = ["Look.", image(asked)]
    look, seen = ({"type": "text", "text": text} for text in ("Look.", "Seen:"))
    output = [seen, {"type": "input_image", "image_url": returned}]
    items = [
        {"role": "user", "content": [look, {"type": "input_image", "image_url": asked}]},
        {"type": "function_call", "call_id": "c0", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c0", "output": output},
    ]
    use = {"type": "tool_use", "id": "c0", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "c0", "content": [seen, block(returned)]}
    messages = [
        {"role": "user", "content": [look, block(asked)]},
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [result]},
    ]
    return {CHAT: chat, RESPONSES: {"input": items}, MESSAGES: {"messages": messages}}


@pytest.mark.parametrize(
    ("kind", "route", "placeholder"),
    [(Vllm, "/inference/v1/generate", PLACEHOLDER), (Sglang, "/generate", PAD)],
)
async def test_images_reach_the_engine_from_every_protocol(kind, route, placeholder):
    async with served(kind) as (post, engine):
        for path, body in on_each_protocol(png(1), png(2)).items():
            assert "Mild." in (await post(body, path)).text
            assert (engine.requests[-1][0], sent_images(engine)) == (route, [png(1), png(2)])
            assert f"Look.{placeholder}" in engine.prompt(-1)
            assert f"Seen:{placeholder}" in engine.prompt(-1)


@pytest.mark.parametrize("kind", [Vllm, Sglang])
async def test_a_template_writes_its_own_placeholder(kind):
    markers = (*format_for("hermes").table.tokens, "<|im_start|>", "<see>", "<pad>")
    tokenizer = tokenizer_of(byte_level(tuple(sorted(markers))))
    async with served(kind, "hermes", tokenizer, template=SEEING) as (post, engine):
        assert (await post(asking("<pad> a", image(png()), "b"))).status_code == 200
    assert "<\u200bpad> a<see><pad>b" in engine.prompt(0)
    assert sent_images(engine) == [png()]


@pytest.mark.parametrize(("kind", "placeholder"), [(Vllm, PLACEHOLDER), (Sglang, PAD)])
async def test_a_typed_placeholder_takes_no_images_place(kind, placeholder):
    typed = PLACEHOLDER, PAD, placeholder[:1], placeholder[1:], placeholder[:-1], ">"
    async with served(kind) as (post, engine):
        assert (await post(asking(*typed, "Mine:", image(png())))).status_code == 200
        assert (await post(asking(*typed))).status_code == 200
    assert engine.prompt(0).count(placeholder) == engine.prompt(0).count(f"Mine:{placeholder}") == 1
    assert "".join(typed) in engine.prompt(0).replace("\u200b", "")
    assert "".join(typed) in engine.prompt(1)


async def test_sglang_cannot_find_a_control_token_when_it_tokenizes_the_prompt_again():
    async with served(Sglang) as (post, engine):
        await post(asking("a", image(png())))
        await post(asking("a<|end_of_msg|>", image(png())))
    assert engine.prompt(1).count("<|end_of_msg|>") == engine.prompt(0).count("<|end_of_msg|>")


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("/srv/picture.png", "data URL"),
        ("file:///srv/picture.png", "data URL"),
        ("http://127.0.0.1/picture.png", "data URL"),
        (png().partition(",")[2], "data URL"),
        (None, "data URL"),
        ("data:image/png;base64,../picture.png", "not valid base64"),
        ("data:image/png;base64,é", "not valid base64"),
        ("data:image/png;base64,AAAA", "not a PNG"),
        (png(2000), "larger than 1000 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_bad_image_is_refused_when_new_and_noted_when_old(url, reason):
    async with served(max_image_bytes=1000) as (post, engine):
        assert reason in refusal_in(await post(asking(image(url))))
        assert engine.requests == []
        assert (await post(screenshots(url, png()))).status_code == 200
    assert (sent_images(engine), engine.prompt(0).count(NOTE)) == ([png()], 1)


async def test_the_operator_may_allow_web_addresses_but_never_paths():
    async with served(Sglang, allow_image_urls=True) as (post, engine):
        await post(asking(image("https://127.0.0.1/picture.png")))
        for url in ("/srv/picture.png", "file:///srv/picture.png", "http"):
            refusal_in(await post(asking(image(url))))
    assert (len(engine.requests), sent_images(engine)) == (1, ["https://127.0.0.1/picture.png"])


async def test_a_long_history_keeps_its_newest_images():
    urls = [png(3000 + i) for i in range(12)]
    async with served(max_images=3, max_body_bytes=10_000) as (post, engine):
        assert len(json.dumps(screenshots(*urls))) > 40_000
        assert (await post(screenshots(*urls))).status_code == 200
        assert "newest 3" in refusal_in(await post(asking(*map(image, urls[:4]))))
        assert (await post(screenshots(*urls, *urls))).status_code == 413
        assert (await post(asking(image(png()), urls[0] * 3))).status_code == 413
    assert (sent_images(engine), engine.prompt(0).count(NOTE)) == (urls[-3:], 9)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"kind": LlamaServer}, "engine takes no images"),
        ({"tokenizer": None}, "no tokenizer"),
        ({"max_images": 0}, "server takes no images"),
        ({"model": "hermes", "template": BLIND}, "model takes no images"),
        ({"model": "hermes", "template": SEEING}, "model takes no images"),
        ({"refusal": JSONResponse({"detail": "Not Found"}, 404)}, "--enable-scale-out"),
        ({"refusal": JSONResponse({"error": "m is not a multimodal model"}, 400)}, "refused"),
    ],
)
async def test_where_none_can_go_the_conversation_goes_on(options, reason):
    async with served(**options) as (post, engine):
        for path, body in on_each_protocol(png(1), png(2)).items():
            assert "Mild." in (await post(body, path)).text
            prompt = engine.prompt(-1)
            assert (prompt.count(NOTE), reason in prompt, sent_images(engine)) == (2, True, [])
            for stream in (False, True):
                first = {key: value[:1] for key, value in body.items()} | {"stream": stream}
                assert reason in refusal_in(await post(first, path))


@pytest.mark.parametrize(
    ("status", "said"), [(429, "busy"), (400, "The images pass the maximum model length.")]
)
async def test_an_engines_other_errors_drop_no_image(status, said):
    async with served(refusal=JSONResponse({"error": said}, status)) as (post, engine):
        response = await post(screenshots(png()))
    assert (response.status_code, said in response.text, engine.requests) == (status, True, [])


async def test_a_replay_takes_no_images():
    app = create_app(None, open_recording(ROOT / "docs" / "examples" / "demo.jsonl"))
    async with client_of(app) as client:
        assert "replay" in refusal_in(await client.post(CHAT, json=asking(image(png()))))
        counted = await client.post(
            MESSAGES + "/count_tokens", json=on_each_protocol(png(), png())[MESSAGES]
        )
    assert counted.status_code == 200


async def test_sglang_gives_no_logprobs_with_images():
    async with served(Sglang) as (post, _):
        response = await post(asking(image(png())) | {"logprobs": True})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "logprobs")


@pytest.mark.parametrize(("agent", "path"), [("claude-code", MESSAGES), ("codex", RESPONSES)])
@pytest.mark.parametrize(
    ("kind", "ids"), [(Vllm, [27, 91, 74, 30223, 11947, 114136, 91, 29]), (Sglang, [163605])]
)
async def test_a_real_agents_screenshot_with_kimis_own_tokenizer(agent, path, kind, ids):
    body = json.loads(reference(f"../../clients/requests/{agent}-image-result.json").read_text())
    async with served(kind, tokenizer=kimi("kimi_k3")) as (post, engine):
        assert "Mild." in (await post(body | {"stream": False}, path)).text
    [url], sent = sent_images(engine), engine.requests[-1][1]
    assert url.removeprefix("data:image/png;base64,") in json.dumps(body)
    prompt = sent.get("token_ids") or sent["input_ids"]
    assert sum(prompt[i : i + len(ids)] == ids for i in range(len(prompt))) == 1
