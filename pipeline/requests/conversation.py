"""Decodes the `messages` of an OpenAI chat body."""

from collections.abc import Collection, Iterable
from itertools import groupby, pairwise
from typing import Any, Final, Literal, get_args

import msgspec

from unspool.events import RequestError
from unspool.requests.chat_request import (
    FILE_PARTS,
    IMAGE_PARTS,
    MEDIA_PARTS,
    ChatMessage,
    ChatRequest,
    ContentPart,
    ImagePart,
    Json,
    MediaPart,
    PastCall,
    TextPart,
)
from unspool.requests.fields import Name, decode
from unspool.requests.tools import read_tools

Role = Literal["system", "developer", "user", "assistant", "tool"]
ROLES: Final = get_args(Role)


class _Function(msgspec.Struct):
    name: Name
    arguments: str | Json | None = None


class _Call(msgspec.Struct):
    function: _Function
    id: str | None = None


class _Message(msgspec.Struct):
    role: Role
    name: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_call_id: str | None = None
    tool: str | None = None
    content: str | list[str | Json] | None = None
    tools: list[Any] | None = None
    tool_calls: list[_Call] | None = None


def read_conversation(messages: Any) -> tuple[ChatMessage, ...]:
    if not (decoded := decode(messages, list[_Message], "messages")):
        raise RequestError("messages", "must hold at least one message")
    return tuple(_read_message(m, messages[i], f"messages[{i}]") for i, m in enumerate(decoded))


def without_media(request: ChatRequest, allowed: Collection[str] = ()) -> ChatRequest:
    """`request` with only text and the `allowed` parts, as a template silently drops others.

    Such a part is an error while its sender can still take it back. In the history it becomes a
    note, since a client sends its history again with every turn.
    """
    conversation, newest = list(request.conversation), unanswered(request)
    for i, message in enumerate(conversation):
        parts = list(message.content)
        for j, part in enumerate(parts):
            if isinstance(part, MediaPart) and part.type not in allowed:
                if i == newest:
                    kinds = ", ".join(("text", *allowed))
                    problem = f"is {part.type}, and this model's prompt takes only: {kinds}"
                    raise RequestError(f"{part.field}.type", problem)
                parts[j] = TextPart(f"[Omitted: this model takes no {part.type} part.]")
        if tuple(parts) != message.content:
            conversation[i] = with_content(message, parts)
    return msgspec.structs.replace(request, conversation=tuple(conversation))


def unanswered(request: ChatRequest) -> int | None:
    """The index of the newest user message, unless the assistant has spoken since."""
    past = len(request.conversation) - (request.continues is not None)
    for i in reversed(range(past)):
        if (role := request.conversation[i].role) in ("user", "assistant"):
            return i if role == "user" else None
    return None


def joined_texts(texts: Iterable[str]) -> str:
    """One text, with a line break between two that would touch: 17 and 25 are not 1725."""
    seams = pairwise([" ", *filter(None, texts)])
    return "".join(b if a[-1].isspace() or b[0].isspace() else f"\n{b}" for a, b in seams)


def _merged(parts: Iterable[ContentPart]) -> list[ContentPart]:
    """Each run of texts becomes one part, so that no template can glue them together."""
    merged: list[ContentPart] = []
    for _, group in groupby(parts, type):
        run = list(group)
        texts = [t for p in run if isinstance(p, TextPart) for t in p.pieces or [p.text]]
        merged += [TextPart(joined_texts(texts), tuple(texts))] if len(texts) > 1 else run
    return merged


def images_of(conversation: Iterable[ChatMessage]) -> list[ImagePart]:
    return [part for m in conversation for part in m.content if isinstance(part, ImagePart)]


def with_content(message: ChatMessage, parts: Iterable[ContentPart]) -> ChatMessage:
    content = tuple(_merged(parts))
    given = message.given | {"content": list(map(_part_as_json, content))}
    return msgspec.structs.replace(message, content=content, given=given)


def _read_message(fields: _Message, message: Json, field: str) -> ChatMessage:
    role = "system" if fields.role == "developer" else fields.role
    if message.get("partial"):
        raise RequestError(
            f"{field}.partial", "is not supported: no prompt here has a prefill mode"
        )
    given = message | {"role": role}
    if isinstance(fields.content, list):
        at = f"{field}.content"
        parts = _merged(_read_part(p, f"{at}[{i}]") for i, p in enumerate(fields.content))
        given["content"] = list(map(_part_as_json, parts))
    else:
        parts = [TextPart(fields.content)] if fields.content else []
    if fields.tools and (role != "system" or parts):
        raise RequestError(f"{field}.tools", "is allowed only in a system message with no content")
    if fields.tool_calls and role != "assistant":
        raise RequestError(f"{field}.tool_calls", "is allowed only in an assistant message")
    calls = [PastCall(c.id, c.function.name, c.function.arguments) for c in fields.tool_calls or ()]
    return ChatMessage(
        role=role,
        content=tuple(parts),
        name=fields.name,
        reasoning=fields.reasoning_content or fields.reasoning or "",
        calls=tuple(calls),
        call_id=answered_id(message),
        tool_name=fields.tool or fields.name,
        tools=read_tools(fields.tools or (), f"{field}.tools"),
        given=given,
    )


def answered_id(message: Json) -> str | None:
    """The id of the call that a result answers. Some clients give it as the result's own."""
    id = message.get("tool_call_id", message.get("id"))
    return id if isinstance(id, str) else None


def _read_part(part: str | Json, field: str) -> ContentPart:
    if isinstance(part, str):
        return TextPart(part)
    kind = part.get("type", "text")
    if kind in IMAGE_PARTS:
        return ImagePart(kind, field, part, _image_url(part))
    if kind in MEDIA_PARTS or kind in FILE_PARTS:
        return MediaPart(kind, field, part)
    return TextPart(text_in(part, field))


def text_in(part: Json, field: str) -> str:
    key = "refusal" if part.get("type") == "refusal" else "text"
    return decode(part.get(key), str, f"{field}.{key}")


def _image_url(part: Json) -> str | None:
    """OpenAI has it in an object under the part's type; others put it there bare, or in `url`."""
    match part.get(part["type"]) or part:
        case str(url) | {"url": str(url)}:
            return url
    return None


def _part_as_json(part: ContentPart) -> Json:
    return {"type": "text", "text": part.text} if isinstance(part, TextPart) else part.given
