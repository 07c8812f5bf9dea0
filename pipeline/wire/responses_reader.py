"""Requests to `/v1/responses`. Nothing is stored, so each must carry its whole conversation."""

from typing import Any, Final

from msgspec import Struct

from unspool.events import RequestError
from unspool.requests.chat_request import Json
from unspool.requests.conversation import joined_texts
from unspool.requests.fields import Name, decode, one_of
from unspool.wire.content import joined_content, read_content
from unspool.wire.offer import SEARCH, Callee, Offer, loaded_note, name_of
from unspool.wire.protocol import ClientRequest, Protocol, read_sampling
from unspool.wire.responses_writer import ResponsesEncoder
from unspool.wire.sealing import Seal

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
_ROLES: Final = ("system", "developer", "user", "assistant")
_TEXTS: Final = ("input_text", "output_text", "text", "refusal")


class _Tools(Struct, kw_only=True):
    tools: list[Json] = []


class _Described(_Tools):
    """A namespace, or a tool in one."""

    name: Name
    description: str = ""
    defer_loading: Any = None


class _Text(Struct, frozen=True):
    format: Json | None = None


class _Body(_Tools):
    input: str | list[Json]
    instructions: str = ""
    include: list[Any] = []
    reasoning: Json = {}
    text: _Text = _Text()


class Responses(Protocol):
    name = "responses"
    path = "/v1/responses"

    def read(self, body: Json, model: str) -> ClientRequest:
        for name in ("previous_response_id", "conversation"):
            if body.get(name):
                raise RequestError(name, "is not supported: send the whole conversation in input")
        sampling = read_sampling(body, (*_ECHOED, *_OWN, *_HINTS), "max_output_tokens")
        fields, offer = decode(body, _Body, "request"), Offer()
        if "message.output_text.logprobs" in fields.include:
            raise RequestError("include", "cannot have logprobs: use /v1/chat/completions")

        system = [{"role": "system", "content": fields.instructions}] if fields.instructions else []
        _declare(offer, fields.tools, "tools")
        format = fields.text.format
        chat = {
            "messages": system + _messages(fields.input, offer),
            "tool_choice": offer.choice(body.get("tool_choice")),
            "tools": offer.functions(can_search=SEARCH in offer.callees.values()),
            "reasoning_effort": fields.reasoning.get("effort"),
            "response_format": format and {"type": format.get("type"), "json_schema": format},
        }
        chat |= {k: body.get(k) for k in ("parallel_tool_calls", "chat_template_kwargs")}
        echo = {name: body[name] for name in _ECHOED if body.get(name) is not None}
        encoder = ResponsesEncoder(
            model,
            echo=echo,
            callees=offer.callees,
            stream_calls=self._stream_calls,
            encrypted_content="reasoning.encrypted_content" in fields.include,
        )
        return ClientRequest(chat, sampling, encoder, callees=offer.callees)


def _declare(
    offer: Offer, tools: list[Json], field: str, group: _Described | None = None
) -> list[Callee]:
    """Add a list of tools to the offer. `group` is the namespace that holds them."""
    declared: list[Callee] = []
    for i, tool in enumerate(tools):
        at, kind = f"{field}[{i}]", tool.get("type")
        if kind == "namespace" and group is None:
            namespace = decode(tool, _Described, at)
            declared += _declare(offer, namespace.tools, f"{at}.tools", namespace)
        elif kind == "tool_search" and tool.get("execution") == "client":
            offer.declare(SEARCH, tool, "parameters", at)
        elif kind in ("function", "custom"):
            callee = Callee(name_of(tool, at), None if group is None else group.name, kind)
            if group and group.description and not declared:
                # Said once, since an MCP server's description may run to pages.
                own = decode(tool, _Described, at).description
                about = f"About the {group.name} tools: {group.description}"
                tool = tool | {"description": f"{own}\n\n{about}".lstrip()}
            name = offer.declare(callee, tool, "parameters", at)
            if tool.get("defer_loading") or (group and group.defer_loading):
                offer.defer(name)
            declared.append(callee)
        else:
            offer.leave_out(kind, _TOOLS if group is None else _TOOLS[:2], at)
    return declared


def _messages(items: str | list[Json], offer: Offer) -> list[Json]:
    """Items that one turn produced become one assistant message again."""
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    messages: list[Json] = []

    def assistant() -> Json:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": [], "reasoning": [], "tool_calls": []})
        return messages[-1]

    def add_result(item: Json, content: str | list[Json]) -> None:
        messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": content})

    for i, item in enumerate(items):
        at = f"input[{i}]"
        if item.get("type") == "item_reference" or [k for k in item if item[k]] == ["id"]:
            problem = "refers to a stored item, and this server stores none"
            raise RequestError(at, f"{problem}: set store to false, and send whole items")
        kind = one_of(item.get("type") or "message", _ITEMS, f"{at}.type")
        if kind == "reasoning":
            parts = item.get("content") or item.get("summary") or []
            thought = joined_content(parts, f"{at}.content", ("reasoning_text", "summary_text"))
            if not item.get("content") and (sealed := item.get("encrypted_content")):
                thought = Seal().open(decode(sealed, str, f"{at}.encrypted_content")) or thought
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
            _declare(offer, decode(item, _Tools, at).tools, f"{at}.tools")
        elif kind == "tool_search_output":
            found = _declare(offer, decode(item, _Tools, at).tools, f"{at}.tools")
            names = [offer.load(callee.name, callee.namespace) for callee in found]
            if item.get("execution") != "server":
                add_result(item, loaded_note(names))
        elif kind in _HOSTED_ITEMS:
            pass  # another server ran it, and the messages after it say what came of that
        elif kind in _OUTPUTS:
            add_result(item, joined_content(item.get("output"), f"{at}.output", _TEXTS, media=True))
        elif item.get("role") == "assistant":
            content = read_content(item.get("content"), f"{at}.content", _TEXTS, media=True)
            assistant()["content"] += [content] if isinstance(content, str) else content
        else:
            role = one_of(item.get("role"), _ROLES, f"{at}.role")
            content = read_content(item.get("content"), f"{at}.content", _TEXTS, media=True)
            messages.append({"role": role, "content": content})
    for message in messages:
        if "reasoning" in message:
            message["reasoning"] = joined_texts(message["reasoning"])
    return messages
