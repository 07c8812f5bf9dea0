"""Requests to `/v1/responses`. Nothing is stored, so each must carry its whole conversation."""

from typing import Any, Final

from unspool.events import RequestError
from unspool.gateway.image_parts import mixed_content, result_content
from unspool.gateway.protocol import (
    Ask,
    Protocol,
    function_call,
    function_tool,
    read_sampling,
    text_of,
)
from unspool.requests.chat_request import Json
from unspool.requests.fields import expect, one_of
from unspool.wire import ResponsesEncoder

_ECHOED: Final = ("instructions", "tools", "tool_choice", "parallel_tool_calls", "metadata")
_OWN: Final = ("input", "reasoning", "text", "include", "stream_options", "chat_template_kwargs")
_DEFAULTS: Final = {"background": False, "truncation": "disabled", "top_logprobs": 0}
_ITEMS: Final = ("message", "reasoning", "function_call", "function_call_output")
_TEXTS: Final = ("input_text", "output_text", "text", "refusal")


class Responses(Protocol):
    name = "responses"
    path = "/v1/responses"

    def read(self, body: Json, model: str) -> Ask:
        for name in ("previous_response_id", "conversation"):
            if body.get(name):
                raise RequestError(name, "is not supported: send the whole conversation in input")
        idle = [name for name, default in _DEFAULTS.items() if body.get(name) == default]
        sampling = read_sampling(body, (*_ECHOED, *_OWN, *idle), "max_output_tokens")
        if "message.output_text.logprobs" in expect(body.get("include"), list, "include", []):
            raise RequestError("include", "cannot have logprobs: use /v1/chat/completions")

        instructions = expect(body.get("instructions"), str, "instructions", "")
        system = [{"role": "system", "content": instructions}] if instructions else []
        tools = expect(body.get("tools"), list, "tools", [])
        for i, tool in enumerate(tools):
            one_of(expect(tool, dict, f"tools[{i}]").get("type"), ["function"], f"tools[{i}].type")
        chat = {
            "messages": system + _messages(expect(body.get("input"), (str, list), "input")),
            "tools": [function_tool(tool, "parameters") for tool in tools],
            "reasoning_effort": expect(body.get("reasoning"), dict, "reasoning", {}).get("effort"),
            "response_format": _response_format(expect(body.get("text"), dict, "text", {})),
        }
        chat |= {
            k: body.get(k) for k in ("tool_choice", "parallel_tool_calls", "chat_template_kwargs")
        }
        echo = {name: body[name] for name in _ECHOED if body.get(name) is not None}
        return Ask(chat, sampling, ResponsesEncoder(model, echo=echo))


def _messages(items: str | list[Any]) -> list[Json]:
    """Items that one turn produced become one assistant message again."""
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    messages: list[Json] = []

    def assistant() -> Json:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": [], "reasoning": "", "tool_calls": []})
        return messages[-1]

    for i, item in enumerate(items):
        at = f"input[{i}]"
        kind = one_of(expect(item, dict, at).get("type") or "message", _ITEMS, f"{at}.type")
        if kind == "reasoning":
            parts = item.get("content") or item.get("summary") or []
            assistant()["reasoning"] += text_of(
                parts, f"{at}.content", ("reasoning_text", "summary_text")
            )
        elif kind == "function_call":
            call = function_call(item.get("call_id"), item.get("name"), item.get("arguments"))
            assistant()["tool_calls"].append(call)
        elif kind == "function_call_output":
            output = result_content(item.get("output"), f"{at}.output", _TEXTS)
            messages.append(
                {"role": "tool", "tool_call_id": item.get("call_id"), "content": output}
            )
        elif item.get("role") == "assistant":
            assistant()["content"].append(text_of(item.get("content"), f"{at}.content", _TEXTS))
        else:
            role = one_of(
                item.get("role"), ("system", "developer", "user", "assistant"), f"{at}.role"
            )
            messages.append(
                {
                    "role": role,
                    "content": mixed_content(item.get("content"), f"{at}.content", _TEXTS),
                }
            )
    return messages


def _response_format(text: Json) -> Json | None:
    if text.get("verbosity") not in (None, "medium"):
        raise RequestError("text.verbosity", "is not supported by this server")
    format = expect(text.get("format"), dict, "text.format", None)
    return format and {"type": format.get("type"), "json_schema": format}
