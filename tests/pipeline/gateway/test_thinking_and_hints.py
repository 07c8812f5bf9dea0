"""Efforts, signatures, prefills and hints."""

import anthropic
import httpx2
import pytest

import unspool
from support.gateways import ANSWER, gateway, written
from unspool.wire.chat_reader import Chat
from unspool.wire.messages_reader import Messages

HI = [{"role": "user", "content": "Hi"}]


async def test_kimi_k3_takes_the_nearest_effort_only_in_the_gateway():
    words = {"minimal": "low", "medium": "high", "xhigh": "max", "low": "low", "ultra": "max"}
    async with (
        gateway(ANSWER) as (url, engine),
        httpx2.AsyncClient(base_url=url, trust_env=False, verify=False) as http,
    ):
        for word, nearest in words.items():
            body = {"messages": HI, "reasoning_effort": word}
            assert (await http.post("/v1/chat/completions", json=body)).status_code == 200
            assert f"thinking_effort={nearest}`" in engine.prompt(-1)
    with pytest.raises(unspool.RequestError, match="reasoning_effort"):
        unspool.render({"messages": HI, "reasoning_effort": "medium"}, "kimi_k3")


@pytest.mark.parametrize(("display", "shown"), [("summarized", "Both known."), ("omitted", "")])
async def test_thinking_is_signed_and_comes_back(display, shown):
    body = {"model": "m", "max_tokens": 99, "thinking": {"type": "adaptive", "display": display}}
    async with (
        gateway(ANSWER) as (url, engine),
        anthropic.AsyncAnthropic(base_url=url, api_key="k", max_retries=0) as sdk,
    ):
        whole = await sdk.messages.create(messages=HI, **body)
        async with sdk.messages.stream(messages=HI, **body) as stream:
            streamed = await stream.get_final_message()
        for thinking in (whole.content[0], streamed.content[0]):
            assert thinking.thinking == shown
            assert thinking.signature
        history = [*HI, {"role": "assistant", "content": streamed.content}, *HI]
        await sdk.messages.create(messages=history, **body)
    assert written(ANSWER) in engine.prompt(-1)


async def test_a_prefill_is_continued():
    async with (
        gateway("ld." + written(ANSWER).partition("Mild.")[2]) as (url, engine),
        anthropic.AsyncAnthropic(base_url=url, api_key="k", max_retries=0) as sdk,
    ):
        for content in ("It is mi", [{"type": "text", "text": "It is mi"}]):
            messages = [*HI, {"role": "assistant", "content": content}]
            reply = await sdk.messages.create(model="m", max_tokens=99, messages=messages)
            assert engine.prompt(-1).endswith("It is mi")
            assert [block.text for block in reply.content] == ["ld."]


def test_only_the_billing_line_is_dropped():
    text = "x-anthropic-billing-header: cc_version=1;\nBe brief."
    for system, kept in [
        (text, "Be brief."),
        ([{"type": "text", "text": text}], [{"type": "text", "text": "Be brief."}]),
        ("Explain " + text, "Explain " + text),
    ]:
        chat = Messages().read({"system": system, "messages": HI}, "m").chat
        assert chat["messages"][0] == {"role": "system", "content": kept}


def test_hints_and_idle_values_change_nothing():
    chat, body = Chat("reasoning"), {"messages": HI}
    ask = chat.read(body | {"verbosity": "low", "modalities": ["text"]}, "m")
    assert (ask.chat, ask.sampling) == (body, {})
    with pytest.raises(unspool.RequestError, match="modalities"):
        chat.read(body | {"modalities": ["text", "audio"]}, "m")
    hints = {"speed": "fast", "mcp_servers": [], "thinking": {"type": "between_tools"}}
    ask = Messages().read(body | hints, "m")
    assert (ask.chat["thinking"], ask.sampling) == (True, {})
