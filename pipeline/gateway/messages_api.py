"""Requests to `/v1/messages`."""

from typing import Any, Final

from unspool.events import RequestError
from unspool.events.errors import CONTEXT_LENGTH_EXCEEDED
from unspool.gateway.image_parts import image_part, result_content
from unspool.gateway.protocol import (
    Ask,
    Protocol,
    function_call,
    function_tool,
    read_sampling,
    text_parts,
)
from unspool.requests.chat_request import Json
from unspool.requests.fields import expect, one_of
from unspool.wire import MessagesEncoder

_OWN: Final = ("messages", "system", "tools", "tool_choice", "thinking", "output_config")
_HINTS: Final = ("context_management", "chat_template_kwargs")
_CHOICES: Final = {"auto": "auto", "any": "required", "none": "none", "tool": None}
_BLOCKS: Final = {
    "system": ("text",),
    "user": ("text", "image", "tool_result"),
    "assistant": ("text", "thinking", "redacted_thinking", "tool_use"),
}
_ERRORS: Final = {401: "authentication_error", 413: "request_too_large", 429: "rate_limit_error"}


class Messages(Protocol):
    name = "messages"
    path = "/v1/messages"

    def read(self, body: Json, model: str) -> Ask:
        sampling = read_sampling(body, (*_OWN, *_HINTS), "max_tokens", "stop_sequences")
        messages = []
        if body.get("system"):
            messages.append({"role": "system", "content": text_parts(body["system"], "system")})
        for i, message in enumerate(expect(body.get("messages"), list, "messages")):
            messages += _messages(expect(message, dict, f"messages[{i}]"), f"messages[{i}]")
        if messages and messages[-1]["role"] == "assistant":
            raise RequestError(
                "messages", "must not end with the assistant's: prefill is not supported"
            )
        tools = expect(body.get("tools"), list, "tools", [])
        for i, tool in enumerate(tools):
            one_of(
                expect(tool, dict, f"tools[{i}]").get("type") or "custom",
                ["custom"],
                f"tools[{i}].type",
            )

        output = expect(body.get("output_config"), dict, "output_config", {})
        chat: Json = {
            "messages": messages,
            "tools": [function_tool(tool, "input_schema") for tool in tools],
            "reasoning_effort": output.get("effort"),
            "chat_template_kwargs": body.get("chat_template_kwargs"),
        }
        if format := expect(output.get("format"), dict, "output_config.format", None):
            chat["response_format"] = {"type": format.get("type"), "json_schema": format}
        if thinking := expect(body.get("thinking"), dict, "thinking", None):
            kind = one_of(
                thinking.get("type"), ("enabled", "adaptive", "disabled"), "thinking.type"
            )
            chat["thinking"] = kind != "disabled"
            if kind == "disabled":
                chat["reasoning_effort"] = None  # here an effort does not imply thinking
        if choice := expect(body.get("tool_choice"), dict, "tool_choice", None):
            mode = _CHOICES[one_of(choice.get("type"), _CHOICES, "tool_choice.type")]
            chat["tool_choice"] = mode or {"type": "function", "name": choice.get("name")}
            chat["parallel_tool_calls"] = not choice.get("disable_parallel_tool_use")
        return Ask(chat, sampling, MessagesEncoder(model))

    def error(self, status: int, message: str, field: str | None, code: str | None) -> Json:
        kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
        named = {"code": code} if code == CONTEXT_LENGTH_EXCEEDED else {}
        return {"type": "error", "error": {"type": kind, "message": message, **named}}


def _messages(message: Json, field: str) -> list[Json]:
    """One message, and before it a tool message for each result that it carries."""
    role = one_of(message.get("role"), _BLOCKS, f"{field}.role")
    content = expect(message.get("content"), (str, list), f"{field}.content")
    if isinstance(content, str):
        return [{"role": role, "content": content}]
    results: list[Json] = []
    own: dict[str, Any] = {"role": role, "content": [], "reasoning": "", "tool_calls": []}
    for i, block in enumerate(content):
        at = f"{field}.content[{i}]"
        kind = one_of(expect(block, dict, at).get("type"), _BLOCKS[role], f"{at}.type")
        if kind == "text":
            own["content"].append(expect(block.get("text"), str, f"{at}.text"))
        elif kind == "image":
            own["content"].append(image_part(block, at))
        elif kind == "thinking":
            own["reasoning"] += expect(block.get("thinking"), str, f"{at}.thinking")
        elif kind == "tool_use":
            own["tool_calls"].append(
                function_call(block.get("id"), block.get("name"), block.get("input"))
            )
        elif kind == "tool_result":
            # No prompt has a place for the flag, and an empty result would read as a success.
            text = result_content(
                block.get("content") or "Error" * bool(block.get("is_error")), f"{at}.content"
            )
            results.append(
                {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": text}
            )
    return results if results and not own["content"] else [*results, own]
