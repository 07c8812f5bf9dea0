"""The target for request bodies, in each protocol."""

import json
from contextlib import suppress

import unspool
from support import DATA, ROOT
from support.pictures import asking, image, png, screenshots
from support.strategies import SAMPLE
from unspool.wire.chat_reader import Chat
from unspool.wire.messages_reader import Messages
from unspool.wire.responses_reader import Responses

_SHOWS_IMAGES = (
    "{{ tools }}{% for m in messages %}<{{ m.role }}>{{ m.tool_calls | default('') }}"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content or [] %}"
    "{{ '<img>' if p.type == 'image' else p.text }}{% endfor %}{% endif %}{% endfor %}"
)
_MODELS = (
    ("kimi_k3", None),
    ("kimi_k2", "{{ messages }}"),
    ("hy_v3", "{{ tools }}{{ messages }}"),
    ("hermes", _SHOWS_IMAGES),
)


def request(data):
    """Any JSON is prepared, or refused with an error of ours, and is left as it was.

    Preparing is slow, so a case goes to one model, which its bytes choose.
    """
    try:
        body = json.loads(data)
    except (ValueError, RecursionError):
        return
    before = json.dumps(body)
    model, template = _MODELS[sum(data) % len(_MODELS)]
    _prepare(body, model, template)
    for protocol in (Chat("reasoning"), Responses(), Messages()) if isinstance(body, dict) else ():
        try:
            ask = protocol.read(body, "m")
        except unspool.RequestError:
            continue
        _prepare(ask.chat, model, template)
        assert ask.encoder.sse(ask.encoder.start())
    assert json.dumps(body) == before


def _prepare(chat, model, template):
    with suppress(unspool.RequestError):
        unspool.prepare(chat, model, template=template)


def request_seeds():
    chat = json.loads((ROOT / "docs" / "examples" / "request.json").read_bytes())
    schema = {
        "properties": {
            "a": {"$ref": "#/$defs/a"},
            "b": {"type": "array", "items": {"enum": [1, "x"]}},
        },
        "$defs": {"a": {"anyOf": [{"type": ["string", "null"]}], "allOf": [{"required": ["c"]}]}},
    }
    chat["tools"] += [{"function": {"name": "g", "strict": True, "parameters": schema}}]
    chat["messages"] += [
        SAMPLE.to_openai(),
        {"role": "tool", "tool_call_id": "", "content": [{"text": "a"}]},
    ]
    chat |= {
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
        "thinking": {"effort": "low"},
    }
    call = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
    responses = {"input": [call, {"type": "function_call_output", "call_id": "a", "output": "x"}]}
    use = {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}],
    }
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]}
    messages = {
        "messages": [use, result],
        "tools": [{"name": "f", "input_schema": schema}],
        "tool_choice": {"type": "any"},
    }
    bodies = [chat, responses, messages, asking("See:", image(png())), screenshots(png())]
    for begun in ({"content": "It is"}, {"reasoning_content": "Hm"}):
        turns = [{"role": "user", "content": "Hi."}, {"role": "assistant", **begun}]
        bodies.append({"messages": turns, "continue_final_message": True})
    # These have namespaces, custom tools and images, as real agents send them.
    bodies += (
        json.loads(path.read_bytes()) for path in sorted(DATA.glob("client_requests/*.json"))
    )
    # The whitespace changes the sum of the bytes, so that each body goes to each model.
    return [
        json.dumps(body).encode() + end for body in bodies for end in (b"", b"\t", b"\n", b"\t\n")
    ]
