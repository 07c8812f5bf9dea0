"""Each target turns bytes into an input, and the promises judge the result."""

import io
import json

import unspool
from support import DATA, ROOT
from support.promises import check_any_output, check_calls
from support.strategies import FORMATS, SAMPLE, SAMPLE_TOOLS, ingredients
from support.streams import deliveries, frames_of, gather, groups
from support.vocabularies import stand_in
from unspool import UnspoolError
from unspool.gateway.chat_api import Chat
from unspool.gateway.messages_api import Messages
from unspool.gateway.responses_api import Responses
from unspool.recordings.reading import read_recording
from unspool.wire import ChatEncoder, MessagesEncoder, ResponsesEncoder


def output(data):
    """Two bytes choose the format and the options. After them, a high byte stands for a marker."""
    if len(data) < 2:
        return
    format, flags = FORMATS[data[0] % len(FORMATS)], data[1]
    known = ingredients(format)
    pieces = [chr(byte) if byte < 128 else known[byte % len(known)] for byte in data[2:]]
    options = {"tools": SAMPLE_TOOLS, "thinking": bool(flags & 1), "constrained": bool(flags & 2)}
    options["calls"] = ("incremental", "incremental", "complete", "together")[flags >> 2 & 3]
    options["limits"] = unspool.Limits(90, 20, 2, 1) if flags & 16 else unspool.Limits()
    reason = "length" if flags & 32 else "stop"
    if flags & 64:
        tokenizer = options["tokenizer"] = stand_in(format)
        ids = tokenizer.encode("".join(pieces))
        runs = [
            frames_of(format, deltas, reason, **options) for deltas in deliveries(tokenizer, ids)
        ]
        for frames in runs:
            check_calls(frames)
            assert gather(frames) == gather(runs[0])
        return
    check_any_output(format, list(groups("".join(pieces), 1 + (flags >> 7) * 6)), reason, **options)
    frames = frames_of(format, pieces, reason, **options)
    for encoder in (ChatEncoder("m"), ResponsesEncoder("m"), MessagesEncoder("m")):
        assert b"".join(map(encoder.feed_sse, frames)) + encoder.finish_sse()


def recording(data):
    """Any file is replayed, or refused with an error of ours."""
    try:
        saved = read_recording(io.BytesIO(data), "file")
        with saved.pipeline("kimi_k2").parser() as parser:
            frames = [parser.feed(delta) for _, delta in saved.timed()] + [parser.finish()]
    except UnspoolError:
        return
    assert gather(frames).finish_reason is not None


def request(data):
    """Any JSON is prepared, or refused with an error of ours, and is left as it was."""
    try:
        body = json.loads(data)
    except (ValueError, RecursionError):
        return
    before = json.dumps(body)
    for protocol in (
        (None, Chat("reasoning"), Responses(), Messages()) if isinstance(body, dict) else [None]
    ):
        for model, template in (
            ("kimi_k3", None),
            ("kimi_k2", "{{ messages }}"),
            ("hy_v3", "{{ tools }}"),
        ):
            try:
                unspool.prepare(
                    protocol.read(body, "m").chat if protocol else body, model, template=template
                )
            except unspool.RequestError:
                break
    assert json.dumps(body) == before


def _request_seeds():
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
    return [json.dumps(body).encode() for body in (chat, responses, messages)]


def _output_seeds():
    for number, format in enumerate(FORMATS):
        known, text = ingredients(format), format.write(SAMPLE, thinking=True)
        for token in sorted(format.table.tokens, key=len, reverse=True):
            codes = (byte for byte in range(128, 256) if known[byte % len(known)] == token)
            text = text.replace(token, chr(next(codes, 32)))
        yield from (bytes([number, flags]) + text.encode("latin-1", "ignore") for flags in (1, 65))


SEEDS = {
    output: lambda: list(_output_seeds()),
    recording: lambda: [
        (DATA / name).read_bytes()
        for name in ("llama_server.sse", "recording_v1.jsonl", "recording_v1_declared.jsonl")
    ],
    request: _request_seeds,
}
