"""Requests to `/v1/messages`."""

import re
from typing import Any, Final, Literal

from msgspec import Struct

from unspool.events import RequestError
from unspool.requests.chat_request import Json
from unspool.requests.conversation import joined_texts, text_in
from unspool.requests.fields import decode, one_of
from unspool.wire.content import MEDIA_BLOCKS, joined_content, media_parts, read_content
from unspool.wire.messages_writer import MessagesEncoder, carried, error_body
from unspool.wire.offer import Callee, Offer, loaded_note, name_of
from unspool.wire.protocol import ClientRequest, Protocol, read_sampling

_OWN: Final = ("messages", "system", "tools", "tool_choice", "thinking", "output_config")
_HINTS: Final = ("chat_template_kwargs", "betas", "diagnostics", "fallbacks", "billing_policy")
_THINKING: Final = ("enabled", "adaptive", "between_tools", "disabled")
_BILLING_LINE: Final = re.compile(r"\Ax-anthropic-billing-header:.*\n?")
"""Claude Code's differs in each conversation, so no two prompts would share a cached prefix."""
_CHOICES: Final = {"auto": "auto", "any": "required", "none": "none", "tool": None}
_HOSTED_BLOCKS: Final = (
    *("server_tool_use", "web_search_tool_result", "web_fetch_tool_result"),
    *("code_execution_tool_result", "tool_search_tool_result"),
)
"""Another server ran these. They are passed over, and the text after them says what came of it."""
_BLOCKS: Final = {
    "system": ("text",),
    "user": ("text", "tool_result", "image", "document", "search_result", "container_upload"),
    "assistant": ("text", "thinking", "redacted_thinking", "tool_use", *_HOSTED_BLOCKS),
}


class _Thought(Struct):
    thinking: str
    signature: str | None = None


class _Message(Struct):
    role: Literal["system", "user", "assistant"]
    content: str | list[Json]


class _Output(Struct, frozen=True):
    effort: Any = None
    format: Json = {}


class _Body(Struct):
    messages: list[_Message]
    tools: list[Json] = []
    tool_choice: Json = {}
    thinking: Json = {}
    output_config: _Output = _Output()


class Messages(Protocol):
    name = "messages"
    path = "/v1/messages"

    def read(self, body: Json, model: str) -> ClientRequest:
        limit = body.get("max_tokens")
        if type(limit) is int and limit == 0:  # it warms the cache, and engines want one token
            body = body | {"max_tokens": 1}
        sampling = read_sampling(body, (*_OWN, *_HINTS), "max_tokens", "stop_sequences")
        fields, offer = decode(body, _Body, "request"), Offer()
        for i, tool in enumerate(fields.tools):
            _declare(offer, tool, f"tools[{i}]")
        messages = _system(body.get("system"))
        for i, message in enumerate(fields.messages):
            messages += _messages(message, f"messages[{i}]", offer)

        chat: Json = {
            "messages": messages,
            "reasoning_effort": fields.output_config.effort,
            "chat_template_kwargs": body.get("chat_template_kwargs"),
        }
        if messages and messages[-1]["role"] == "assistant":
            if len(messages) == 1 or messages[-1].get("tool_calls"):
                problem = "may end with a prefill only if it is text, and follows another message"
                raise RequestError("messages", problem)
            chat["continue_final_message"] = True
        if format := fields.output_config.format:
            chat["response_format"] = {"type": format.get("type"), "json_schema": format}
        if thinking := fields.thinking:
            kind = one_of(thinking.get("type"), _THINKING, "thinking.type")
            chat["thinking"] = kind != "disabled"
            if kind == "disabled":
                chat["reasoning_effort"] = None  # where it is the only switch, it would outrank
        if choice := fields.tool_choice:
            mode = _CHOICES[one_of(choice.get("type"), _CHOICES, "tool_choice.type")]
            chat["tool_choice"] = mode or offer.choice({"name": choice.get("name")})
            chat["parallel_tool_calls"] = not choice.get("disable_parallel_tool_use")
        chat["tools"] = offer.functions()
        disabled = thinking.get("type") == "disabled"
        shown = thinking.get("display") in (None, "summarized")  # any other word asks for less
        encoder = MessagesEncoder(
            model,
            stream_calls=self._stream_calls,
            omit_thinking=not (shown or disabled),
            thinking=bool(thinking) and not disabled,
            drop_thinking=disabled,  # some models think whatever they are told
            max_tokens=limit,
        )
        return ClientRequest(chat, sampling, encoder)

    def error(self, status: int, message: str, field: str | None, code: str | None) -> Json:
        return error_body(status, message, code)


def _declare(offer: Offer, tool: Json, field: str) -> None:
    if (tool.get("type") or "custom") != "custom":  # Anthropic's word for a function
        offer.leave_out(tool["type"], ("custom",), field)
        return
    name = offer.declare(Callee(name_of(tool, field)), tool, "input_schema", field)
    if tool.get("defer_loading"):
        offer.defer(name)


def _system(system: Any) -> list[Json]:
    content = read_content(system or "", "system")
    if isinstance(content, str):
        content = _BILLING_LINE.sub("", content)
    else:
        parts = [part | {"text": _BILLING_LINE.sub("", part["text"])} for part in content]
        content = [part for part in parts if part["text"]]
    return [{"role": "system", "content": content}] if content else []


def _load_references(content: Any, field: str, offer: Offer) -> Any:
    """A result's content, with a note in the place of each tool that it loads."""
    if not isinstance(content, list):
        return content
    blocks = list(content)
    for i, block in enumerate(content):
        if isinstance(block, dict) and block.get("type") == "tool_reference":
            name = offer.load(decode(block.get("tool_name"), str, f"{field}[{i}].tool_name"))
            blocks[i] = {"type": "text", "text": loaded_note([name])}
    return blocks


def _as_failure(result: str | list[Json]) -> str | list[Json]:
    if isinstance(result, list):
        return [{"type": "text", "text": "Error: "}, *result]
    return f"Error: {result}" if result else "Error"


def _messages(message: _Message, field: str, offer: Offer) -> list[Json]:
    """One message, and before it a tool message for each result that it carries."""
    role, content = message.role, message.content
    if isinstance(content, str):
        return [{"role": role, "content": content}]
    results: list[Json] = []
    thoughts: list[str] = []
    own: dict[str, Any] = {"role": role, "content": [], "reasoning": "", "tool_calls": []}
    for i, block in enumerate(content):
        at = f"{field}.content[{i}]"
        kind = one_of(block.get("type"), _BLOCKS[role], f"{at}.type")
        if kind == "text":
            text = text_in(block, at)
            if text or role != "assistant":  # an empty block was opened for a keep-alive
                own["content"].append(text)
        elif kind in MEDIA_BLOCKS:
            own["content"] += media_parts(block, at)
        elif kind == "thinking":
            thought = decode(block, _Thought, at)
            thoughts.append(thought.thinking or carried(thought.signature or ""))
        elif kind == "tool_use":
            own["tool_calls"].append(
                offer.past_call(block, block.get("id"), block.get("input"), at)
            )
        elif kind == "tool_result":
            result = _load_references(block.get("content"), f"{at}.content", offer)
            said = joined_content(result or "", f"{at}.content", media=True)
            if block.get("is_error"):  # no prompt has a place for the flag, so the text says it
                said = _as_failure(said)
            results.append(
                {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": said}
            )
    own["reasoning"] = joined_texts(thoughts)
    return results if results and not own["content"] else [*results, own]
