"""Decodes an OpenAI chat body, once."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, Literal, cast

from msgspec import Struct

from unspool.events import RequestError
from unspool.requests.chat_request import ChatMessage, ChatRequest, Effort, Json, TextPart
from unspool.requests.conversation import read_conversation
from unspool.requests.fields import decode, one_of, plain_copy
from unspool.requests.tools import check_tools, read_rules, read_tools

_SWITCHES: Final = ("thinking", "enable_thinking")
_EFFORTS: Final = ("thinking_effort", "reasoning_effort")
ENDINGS: Final = ("add_generation_prompt", "continue_final_message")
_KWARGS: Final = "chat_template_kwargs"


class _ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Any = None


class _Ending(Struct):
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None


class _Body(_Ending):
    tools: list[Any] = []
    chat_template_kwargs: Json = {}
    response_format: _ResponseFormat | None = None
    cache_salt: str | None = None


def read_request(request: Mapping[str, Any]) -> ChatRequest:
    """Decode a copy of `request`. Fields that concern only sampling are not looked at."""
    body = plain_copy(request, "request")
    fields = decode(body, _Body, "request")
    conversation = read_conversation(body.get("messages"))
    top_level = read_tools(fields.tools, "tools")
    tools, names = list(top_level), set[str]()
    check_tools(top_level, "tools", names)
    for i, message in enumerate(conversation):
        check_tools(message.tools, f"messages[{i}].tools", names, dynamic=True)
        tools += message.tools
    for legacy, field in (("functions", "tools"), ("function_call", "tool_choice")):
        if body.get(legacy):
            raise RequestError(legacy, f"is not supported: use {field}")

    options = fields.chat_template_kwargs
    if body.get("documents"):  # vLLM's spelling
        options.setdefault("documents", body["documents"])
    thinking, effort = read_thinking(options, body)
    if thinking is None and effort is not None and effort.word not in ("none", "no_think"):
        thinking = True  # many templates heed an effort only when their switch is on
    if isinstance(body.get("thinking"), dict) and body["thinking"].get("keep") == "all":
        options.setdefault("preserve_thinking", True)
    adds_prompt, is_continued = _read_ending(decode(options, _Ending, _KWARGS), fields)
    continues = _continued_part(conversation) if is_continued else None
    if is_continued and continues is None:  # an empty message is a turn that has yet to begin
        conversation, adds_prompt = conversation[:-1], True
    format = fields.response_format or _ResponseFormat("text")
    rules = read_rules(tuple(tools), body.get("tool_choice"), body.get("parallel_tool_calls"))
    return ChatRequest(
        all_tools=rules.all_tools,
        tool_choice=rules.tool_choice,
        parallel_tool_calls=rules.parallel_tool_calls,
        response_format=format.type,
        response_schema=_schema(format.json_schema) if format.type == "json_schema" else None,
        cache_salt=fields.cache_salt,
        conversation=conversation,
        top_level_tools=top_level,
        thinking=thinking,
        effort=effort,
        template_options={
            k: v for k, v in options.items() if k not in (*_SWITCHES, *_EFFORTS, *ENDINGS)
        },
        add_generation_prompt=adds_prompt,
        continues=continues,
    )


def read_thinking(options: Json, body: Json) -> tuple[bool | None, Effort | None]:
    """The first value that is present wins, and `options` (`chat_template_kwargs`) come first."""
    switches = [(options.get(name), f"{_KWARGS}.{name}") for name in _SWITCHES]
    switches += [(body.get(name), name) for name in _SWITCHES]
    efforts = [
        (place.get(name), prefix + name)
        for name in _EFFORTS
        for place, prefix in ((options, f"{_KWARGS}."), (body, ""))
    ]
    if isinstance(settings := body.get("thinking"), dict):  # Moonshot's spelling
        kind = one_of(settings.get("type", "enabled"), ("enabled", "disabled"), "thinking.type")
        switches[2] = kind == "enabled", "thinking"
        efforts.insert(2, (settings.get("effort"), "thinking.effort"))
    given = [decode(value, bool, field) for value, field in switches if value is not None]
    words = [Effort(decode(word, str, field), field) for word, field in efforts if word is not None]
    is_off = [
        effort.word == "none" and effort.field.endswith("reasoning_effort") for effort in words
    ]
    thinking = given[0] if given else False if any(is_off) else None
    return thinking, next((e for e, off in zip(words, is_off, strict=True) if not off), None)


def _read_ending(options: _Ending, body: _Ending) -> tuple[bool, bool]:
    """`add_generation_prompt` and `continue_final_message`."""
    adds, continues = (
        getattr(body if getattr(options, name) is None else options, name) for name in ENDINGS
    )
    if adds and continues:
        raise RequestError("continue_final_message", "cannot be true with add_generation_prompt")
    return adds is not False and not continues, bool(continues)


def _continued_part(conversation: Sequence[ChatMessage]) -> Literal["reasoning", "content"] | None:
    field, last = "continue_final_message", conversation[-1]
    if last.role != "assistant" or len(conversation) == 1:
        raise RequestError(field, "needs an assistant's message last, and a message before it")
    texts = [part.text for part in last.content if isinstance(part, TextPart)]
    if last.calls or len(texts) < len(last.content):
        raise RequestError(field, "can continue only text, not a message with calls or images")
    return "content" if any(texts) else "reasoning" if last.reasoning else None


def _schema(wrapper: Any) -> Any:
    field, kinds = "response_format.json_schema", cast(Any, Json | bool | None)
    if wrapper is not None and decode(wrapper, dict, field):
        wrapper = wrapper.get("schema", wrapper.get("json_schema", wrapper))
    return decode(wrapper, kinds, f"{field}.schema")
