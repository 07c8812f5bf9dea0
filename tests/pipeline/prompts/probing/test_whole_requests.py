"""Under every real template, a prompt shows all of its request and grows only at its end."""

import json
import random
import re
from itertools import count

import pytest

import unspool
from support import ROOT, tool
from unspool.formats import ChatTemplate, format_for
from unspool.wire.messages_reader import Messages
from unspool.wire.responses_reader import Responses

TEMPLATES = sorted((ROOT.parent / "shared" / "templates").glob("jinja/*"))
PLAIN = format_for("hermes").replace(prompt=ChatTemplate("<s>", "</s>"))
OWN_RENDERERS = {"Kimi-K2": "kimi_k2", "Kimi-K3": "kimi_k3", "Hy3": "hy_v3"}
TOOLS = [tool("look_up", key="string")]
WORD = re.compile(r"[A-Z]{4}\d+x")
TIME_OF_DAY = re.compile(r"\d\d:\d\d:\d\d")
"""Hunyuan-A13B's template writes it, so it may differ between two renderings."""

pytestmark = [
    pytest.mark.sampled,
    pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem),
]


def render(path, messages, **fields):
    name = next((name for part, name in OWN_RENDERERS.items() if part in path.stem), None)
    body = {"messages": messages, "tools": TOOLS, **fields}
    template = None if name == "kimi_k3" else path
    text = unspool.render(body, name or PLAIN, template=template).text
    return TIME_OF_DAY.sub("", text)


def conversation(shape):
    """A letter for each message: system, user, assistant, one call, two calls, or a result."""
    numbers, messages, waiting = count(), [], []

    def word(kind):
        return f"{kind}{next(numbers)}x"

    for letter in shape:
        if letter in "cC":
            waiting = [f"call_{next(numbers)}" for _ in range(1 + (letter == "C"))]
            functions = [
                {"name": "look_up", "arguments": json.dumps({"key": word("ARGU")})} for _ in waiting
            ]
            calls = [{"id": id, "function": f} for id, f in zip(waiting, functions, strict=True)]
            thought = word("idea")
            texts = {"reasoning": thought, "content": word("SAID") if letter == "C" else None}
            messages.append({"role": "assistant", "tool_calls": calls, **texts})
        elif letter == "r":
            answer = {"tool_call_id": waiting.pop(0) if waiting else "cut", "content": word("SEEN")}
            messages.append({"role": "tool", **answer})
        else:
            role = {"s": "system", "u": "user", "a": "assistant"}[letter]
            messages.append({"role": role, "content": word(role[:4].upper())})
    return messages


def shapes(path):
    chance = random.Random(path.stem)
    steps = ("s", "u", "au", "asu", "cr", "crs", "Crr", "Crsr", "csr")
    yield from ("s", "ss", "scr", "cr", "sau", "au", "ssu", "sus", "sucrscrs", "sucrssu", "scrs")
    if "Kimi-K3" not in path.stem:  # which refuses a result without its call, by name
        yield from ("sr", "srcr")
    for _ in range(6):
        yield "".join(chance.choices(steps, k=chance.randint(1, 5)))


def test_every_text_is_shown_once(path):
    for shape in shapes(path):
        messages = conversation(shape)
        text = render(path, messages)
        lost = [word for word in WORD.findall(json.dumps(messages)) if text.count(word) != 1]
        assert lost == [], shape
        assert "look_up" in text, shape


def up_to_its_last_text(prompt):
    return prompt[: max(match.end() for match in WORD.finditer(prompt))]


@pytest.mark.parametrize("fields", [{}, {"reasoning_effort": "high"}], ids=["default", "thinking"])
def test_a_late_system_message_changes_nothing_before_it(path, fields):
    for shape in ("su", "u", "sucr", "ucr", "suCrr", "sucrscr", "sucrs", "suaucr", "scr"):
        before, after = (render(path, conversation(s), **fields) for s in (shape, shape + "s"))
        assert after.startswith(up_to_its_last_text(before)), shape


def test_a_step_changes_no_more_for_the_system_messages_before_it(path):
    """Some templates rewrite earlier turns by themselves, so each is held to what it does alone."""

    def grows(shape, step):
        before, after = (
            render(path, conversation(s), thinking=True) for s in (shape, shape + step)
        )
        return after.startswith(up_to_its_last_text(before))

    for step in ("cr", "Crr", "au", "u"):
        if grows("sucr", step) and grows("sucrcr", step):
            assert grows("sucrs", step), step
            assert grows("sucrscrs", step + "s"), step


def test_an_effort_turns_thinking_on(path):
    for shape in ("u", "sucr", "sucrs"):
        messages = conversation(shape)
        text = render(path, messages, reasoning_effort="high")
        assert text == render(path, messages, reasoning_effort="high", thinking=True)
        if "idea" in render(path, conversation(shape.rstrip("s")), thinking=True):
            assert "idea" in text, shape


def as_messages(notes, **result_fields):
    use = {"type": "tool_use", "id": "t1", "name": "look_up", "input": {"key": "ARGU1x"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "SEEN2x", **result_fields}
    messages = [
        {"role": "user", "content": "USER0x"},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "idea"}, use]},
        {"role": "user", "content": [result]},
        *notes,
    ]
    body = {"messages": messages, "max_tokens": 9, "output_config": {"effort": "high"}}
    return Messages().read(body | {"system": "SYST9x"}, "m").chat


def as_responses(notes):
    call = {"call_id": "t1", "name": "look_up", "arguments": '{"key": "ARGU1x"}'}
    items = [
        {"role": "user", "content": "USER0x"},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "idea"}]},
        {"type": "function_call", **call},
        {"type": "function_call_output", "call_id": "t1", "output": "SEEN2x"},
        *notes,
    ]
    body = {"input": items, "instructions": "SYST9x", "reasoning": {"effort": "high"}}
    return Responses().read(body, "m").chat


@pytest.mark.parametrize("read", [as_messages, as_responses])
def test_the_other_protocols_think_and_keep_the_prefix(path, read):
    note = {"role": "system", "content": "SYST3x"}
    before, after = (read(notes) | {"tools": TOOLS} for notes in ([], [note]))
    text = render(path, **after)
    assert text.startswith(up_to_its_last_text(render(path, **before)))
    assert text.index("SEEN2x") < text.index("SYST3x")
    assert text == render(path, **after, thinking=True)


def test_parts_keys_and_flags_are_shown(path):
    parts = [{"type": "text", "text": text} for text in ("PART1x", "PART2x")]
    place = {"type": "object", "properties": {"KEYS3x": {"type": "string"}}}
    other = {"type": "object", "properties": {"KEYS4x": {"type": "string"}}}
    keys = {"a": {"$ref": "#/$defs/Place"}, "b": {"anyOf": [other, {"type": "null"}]}}
    schema = {"type": "object", "properties": keys, "$defs": {"Place": place}}
    tools = [{"type": "function", "function": {"name": "look_up", "parameters": schema}}]
    text = render(path, [{"role": "user", "content": parts}], tools=tools)
    assert set(WORD.findall(text)) == {"PART1x", "PART2x", "KEYS3x", "KEYS4x"}
    # Kimi K3's prompt is token for token that of Moonshot's encoder, which joins the parts.
    assert ("PART1xPART2x" in text) == (path.stem == "moonshotai-Kimi-K3")

    plain, failed = (as_messages([], is_error=flag) | {"tools": TOOLS} for flag in (False, True))
    assert render(path, **plain) != render(path, **failed)


def test_documents_are_shown_or_refused_by_name(path):
    options = {"documents": [{"title": "A title", "text": "PAGE7x"}]}
    try:
        text = render(path, conversation("u"), tools=None, chat_template_kwargs=options)
    except unspool.RequestError as error:
        text = str(error).replace("documents", "PAGE7x")
    assert "PAGE7x" in text


def test_an_old_pdf_or_image_leaves_the_rest_of_its_result(path):
    for kind, media_type in (("document", "application/pdf"), ("image", "image/png")):
        source = {"type": "base64", "media_type": media_type, "data": "JVBERi0xLjQK"}
        content = [{"type": "text", "text": "SEEN2x"}, {"type": kind, "source": source}]
        chat = as_messages([{"role": "user", "content": "USER3x"}], content=content)
        text = render(path, **chat | {"tools": TOOLS})
        assert {"SEEN2x", "USER3x"} <= set(WORD.findall(text))
        assert source["data"] not in text
