"""Requests to `/v1/responses`. Nothing is stored, so each must carry its whole conversation."""

from typing import Any, Final

from unspool.events import RequestError
from unspool.requests.chat_request import Json
from unspool.requests.fields import expect, one_of
from unspool.wire import ResponsesEncoder
from unspool.wire.content import mixed_content, result_content, text_of
from unspool.wire.offer import SEARCH, Callee, Offer, loaded_note, name_of
from unspool.wire.protocol import ClientRequest, Protocol, read_sampling

_ECHOED: Final = ("instructions", "tools", "tool_choice", "parallel_tool_calls", "metadata")
_OWN: Final = ("input", "reasoning", "text", "include", "stream_options", "chat_template_kwargs")
_HINTS: Final = ("max_tool_calls", "storage_routing")
"""The first bounds only the calls of hosted tools."""
_TOOLS: Final = ("function", "custom", "namespace", "tool_search")
_OUTPUTS: Final = ("function_call_output", "custom_tool_call_output")
_HOSTED_ITEMS: Final = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools"),
)
_ITEMS: Final = (
    *("message", "reasoning", "function_call", "custom_tool_call", *_OUTPUTS),
    *("additional_tools", "tool_search_call", "tool_search_output", *_HOSTED_ITEMS),
)
_TEXTS: Final = ("input_text", "output_text", "text", "refusal")


class Responses(Protocol):
    name = "responses"
    path = "/v1/responses"

    def read(self, body: Json, model: str) -> ClientRequest:
        for name in ("previous_response_id", "conversation"):
            if body.get(name):
                raise RequestError(name, "is not supported: send the whole conversation in input")
        sampling = read_sampling(body, (*_ECHOED, *_OWN, *_HINTS), "max_output_tokens")
        if "message.output_text.logprobs" in expect(body.get("include"), list, "include", []):
            raise RequestError("include", "cannot have logprobs: use /v1/chat/completions")

        instructions = expect(body.get("instructions"), str, "instructions", "")
        system = [{"role": "system", "content": instructions}] if instructions else []
        offer = Offer()
        _declare(offer, body.get("tools"), "tools")
        chat = {
            "messages": system + _messages(expect(body.get("input"), (str, list), "input"), offer),
            "tool_choice": offer.choice(body.get("tool_choice")),
            "tools": offer.functions(can_search=SEARCH in offer.callees.values()),
            "reasoning_effort": expect(body.get("reasoning"), dict, "reasoning", {}).get("effort"),
            "response_format": _response_format(expect(body.get("text"), dict, "text", {})),
        }
        chat |= {k: body.get(k) for k in ("parallel_tool_calls", "chat_template_kwargs")}
        echo = {name: body[name] for name in _ECHOED if body.get(name) is not None}
        encoder = ResponsesEncoder(
            model, echo=echo, callees=offer.callees, stream_calls=self._stream_calls
        )
        return ClientRequest(chat, sampling, encoder, callees=offer.callees)


def _declare(offer: Offer, tools: Any, field: str, group: Json | None = None) -> list[Callee]:
    """Add a list of tools to the offer. `group` is the namespace that holds them."""
    declared: list[Callee] = []
    for i, tool in enumerate(expect(tools, list, field, [])):
        at = f"{field}[{i}]"
        kind = expect(tool, dict, at).get("type")
        if kind == "namespace" and group is None:
            name_of(tool, at)
            expect(tool.get("description"), str, f"{at}.description", None)
            declared += _declare(offer, tool.get("tools"), f"{at}.tools", tool)
        elif kind == "tool_search" and tool.get("execution") == "client":
            offer.declare(SEARCH, tool, "parameters", at)
        elif kind in ("function", "custom"):
            callee = Callee(name_of(tool, at), None if group is None else group["name"], kind)
            if group and group.get("description") and not declared:
                # Said once, since an MCP server's description may run to pages.
                own = expect(tool.get("description"), str, f"{at}.description", "")
                about = f"About the {group['name']} tools: {group['description']}"
                tool = tool | {"description": f"{own}\n\n{about}".lstrip()}
            name = offer.declare(callee, tool, "parameters", at)
            if tool.get("defer_loading") or (group and group.get("defer_loading")):
                offer.defer(name)
            declared.append(callee)
        else:
            offer.leave_out(kind, _TOOLS if group is None else _TOOLS[:2], at)
    return declared


def _messages(items: str | list[Any], offer: Offer) -> list[Json]:
    """Items that one turn produced become one assistant message again."""
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    messages: list[Json] = []

    def assistant() -> Json:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": [], "reasoning": [], "tool_calls": []})
        return messages[-1]

    for i, item in enumerate(items):
        at = f"input[{i}]"
        kind = one_of(expect(item, dict, at).get("type") or "message", _ITEMS, f"{at}.type")
        if kind == "reasoning":
            parts = item.get("content") or item.get("summary") or []
            thought = text_of(parts, f"{at}.content", ("reasoning_text", "summary_text"))
            assistant()["reasoning"].append(thought)
        elif kind == "function_call":
            call = offer.past_call(item, item.get("call_id"), item.get("arguments"), at)
            assistant()["tool_calls"].append(call)
        elif kind == "custom_tool_call":
            assistant()["tool_calls"].append(offer.past_custom_call(item, item.get("call_id"), at))
        elif kind == "tool_search_call":
            if item.get("execution") != "server":
                search = {"name": SEARCH.name}
                call = offer.past_call(search, item.get("call_id"), item.get("arguments"), at)
                assistant()["tool_calls"].append(call)
        elif kind == "additional_tools":
            _declare(offer, item.get("tools"), f"{at}.tools")
        elif kind == "tool_search_output":
            found = _declare(offer, item.get("tools"), f"{at}.tools")
            names = [offer.load(callee.name, callee.namespace) for callee in found]
            if item.get("execution") != "server":
                note = loaded_note(names)
                messages.append(
                    {"role": "tool", "tool_call_id": item.get("call_id"), "content": note}
                )
        elif kind in _HOSTED_ITEMS:
            pass  # another server ran it, and the messages after it say what came of that
        elif kind in _OUTPUTS:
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
    for message in messages:
        if "reasoning" in message:
            message["reasoning"] = "".join(message["reasoning"])
    return messages


def _response_format(text: Json) -> Json | None:
    format = expect(text.get("format"), dict, "text.format", None)
    return format and {"type": format.get("type"), "json_schema": format}
