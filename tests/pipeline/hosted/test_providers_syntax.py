"""Reasoning tags and calls that are not in the model's own syntax, and providers' model ids."""

import asyncio
import json
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unspool
from support.promises import check_calls
from support.strategies import FORMATS, SAMPLE, SAMPLE_TOOLS
from support.streams import calls_of, gather
from unspool import ContentDelta, Message, ToolCall
from unspool.formats.registry import all_formats
from unspool.hosted.chat_chunks import ChatChunks
from unspool.hosted.cleaning import cleaning_pipeline
from unspool.hosted.request_setup import hosted_setup

CALL = SAMPLE.tool_calls[0]
XML = "<tool_call>\n<function=f>\n<parameter=n>\n3\n</parameter>\n</function>\n</tool_call>"


def written(format, *calls):
    return format.in_dialect(format.dialects and format.dialects.default).calls.write(calls).strip()


# A call that begins with a word is read only in its own family.
MARKED = [f for f in all_formats() if f.calls and written(f, CALL)[0] in "<[]"]


def chunks_of(text, size):
    deltas = [{"content": text[at : at + size]} for at in range(0, len(text), size)]
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    return [{"choices": [{"index": 0, **choice}]} for choice in choices]


def frames_of(text, model, size, tools=SAMPLE_TOOLS, **request):
    pipeline = cleaning_pipeline(hosted_setup(model, tools, **request))

    async def read():
        return [frame async for frame in pipeline(ChatChunks(chunks_of(text, size)))]

    frames = asyncio.run(read())
    check_calls(frames)
    return frames


def cleaned(text, model="gpt-4o", sizes=(1, 7, 10**6), **request):
    """The reasoning, the content and the calls, which no chunking may change."""
    messages = [gather(frames_of(text, model, size, **request)) for size in sizes]
    first, *others = [(m.reasoning, m.content, calls_of(m)) for m in messages]
    assert all(other == first for other in others)
    return first


def as_calls(*calls):
    return calls_of(Message(tool_calls=list(calls)))


@pytest.mark.parametrize(
    ("id", "name"),
    [
        ("qwen/qwen3-coder:free", "qwen3_coder"),
        ("ollama_chat/qwen3:8b", "hermes"),
        ("accounts/fireworks/models/kimi-k2p5", "kimi_k2"),
        ("openrouter/z-ai/glm-4.6", "glm_4_5"),
        ("deepseek-chat", "deepseek"),
        ("MiniMax-M2", "minimax_m2"),
        ("groq/openai/gpt-oss-120b", "harmony"),
        *((id, "unknown") for id in ("gpt-4o", "openrouter/auto", "a.json", "/", "", "\0", None)),
    ],
)
def test_a_providers_id_chooses_a_format_offline(id, name, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    assert hosted_setup(id).model.format.name == name


def test_tools_that_cannot_be_read_are_left_to_the_provider():
    tools = [3, {"type": "Web-Search"}, {"type": "function"}, *SAMPLE_TOOLS]
    assert cleaned(XML, tools=tools, tool_choice="any")[2] == as_calls(
        ToolCall("", "f", '{"n": 3}')
    )


@pytest.mark.parametrize("model", ["MiniMaxAI/MiniMax-M3", "gemma-4-31b-it", "harmony", "gpt-4o"])
@pytest.mark.parametrize("tag", ["think", "thought", "thinking", "reasoning"])
def test_a_leading_tag_holds_reasoning(model, tag):
    text = f"\n<{tag}>\nEnd with `</{tag}>` now.\n</{tag}>\n\nIt is 42."
    assert cleaned(text, model) == (f"End with `</{tag}>` now.", "It is 42.", [])
    stream = unspool.clean_chat(chunks_of(f"<{tag}>A</{tag}><{tag}> b</{tag}>C", 5), model)
    message = asyncio.run(unspool.collect(stream))
    assert (message.reasoning, message.content) == ("A b", "C")


@pytest.mark.parametrize(
    "text",
    [
        "Hi.\n<thinking>No.</thinking>",
        "`<think>`A`</think>`",
        "```\n<thought>A</thought>\n```",
        "<think> is a tag.",
        "<thin",
        " \n <thinker>A</thinker>",
        '{"name": "f", "arguments": {"n": 3}}',
        "<tool_calls>\n  <item>f</item>\n</tool_calls>\n",
        "<tool_call> opens a call, and [TOOL_CALLS] does too.",
        f"Write {XML} to call it.",
        f"So:\n\n    {XML}",
    ],
)
def test_other_text_stays(text):
    assert cleaned(text) == ("", text, [])


def test_a_tag_that_was_asked_for_is_the_answer():
    text = "<thinking>Hm.</thinking>\n<answer>4</answer>"
    asks = [{"role": "system", "content": [{"type": "text", "text": "Use <thinking> tags."}]}]
    assert cleaned(text, messages=asks) == cleaned(text, "anthropic/claude-3") == ("", text, [])


def test_without_tools_a_call_is_the_answer():
    assert cleaned(XML, "qwen3-coder", tools=None) == ("", XML, [])


def test_a_client_reads_the_format_file_that_it_is_given(tmp_path):
    with pytest.raises(unspool.UsageError, match="cannot be read"):
        unspool.http_client(str(tmp_path / "missing.json"))


def test_a_misspelt_format_is_still_an_error():
    with pytest.raises(unspool.UsageError, match="Did you mean"):
        unspool.clean_chat([], "hermse")


@pytest.mark.parametrize("format", MARKED, ids=lambda format: format.name)
def test_an_unknown_model_may_leak_any_formats_calls(format):
    text = "<think>Hm.</think>On it.\n" + written(format, *SAMPLE.tool_calls) + "\n"
    assert cleaned(text, sizes=(1, 999)) == ("Hm.", "On it.\n", calls_of(SAMPLE))


@settings(max_examples=30, deadline=None)
@given(
    st.sampled_from([f for f in FORMATS if f.name != "mimo"]),
    st.sampled_from(MARKED),
    st.integers(1, 40),
)
def test_any_model_may_leak_any_formats_call(own, other, size):
    """MiMo is left out: it has Qwen's markers, and their line breaks are part of its values."""
    _, content, calls = cleaned("On it.\n" + written(other, CALL), own, (size, 999))
    assert (content.strip(), calls) == ("On it.", as_calls(CALL))


@settings(max_examples=40, deadline=None)
@given(st.sampled_from(MARKED), st.integers(1, 40), st.data())
def test_a_call_that_is_quoted_or_does_not_fit_stays_as_it_came(format, size, data):
    unfit = [ToolCall("", "other", "{}"), ToolCall("", "f", '{"n": "many"}')]
    texts = [f"So:\n{written(format, call)}\nDone. " for call in unfit]
    texts += [f"```\n{written(format, CALL)}\n```\n", f"Write `{written(format, CALL)}` here."]
    texts.append(f"Write {written(format, CALL)} here.")
    text = data.draw(st.sampled_from(texts))
    assert cleaned(text, sizes=(size, 999)) == ("", text, [])


def test_a_shared_opener_does_not_lose_the_text():
    text = "So:\n" + XML.replace("=f", "=other") + "\nDone."
    assert cleaned(text, "z-ai/glm-4.6") == ("", text, [])


def test_a_call_in_reasoning_or_in_a_value_is_not_made():
    assert cleaned(f"<think>\n{XML}\nNo.</think>Hi", "glm") == (f"\n{XML}\nNo.", "Hi", [])
    call = ToolCall("", "f", json.dumps({"s": '\n<tool_call>{"name": "g"}</tool_call>\n'}))
    for name in "minimax_m2", "minimax_m3", "kimi_k2":
        text = written(unspool.formats.format_for(name), call)
        assert cleaned(text, name) == cleaned(text) == ("", "", as_calls(call))


def test_ordinary_text_is_not_delayed():
    words = ["Hi\n", "<b>", "[1,", " f("]
    frames = frames_of("".join(words), "gpt-4o", 3)
    assert frames[:4] == [[ContentDelta(word)] for word in words]
