"""The places in an assistant's message where templates look for its reasoning."""

from typing import Final

from unspool.prompts.own_text import concatenated, own
from unspool.requests.chat_request import Json

FIELDS: Final = ("reasoning_content", "reasoning", "thinking", "tool_plan", "thought")
IN_CONTENT: Final = ("chunks", "blocks")
INLINE: Final = "inline"
THINK_TAGS: Final = ("<think>", "</think>")


def with_reasoning(message: Json, reasoning: str, place: str | None) -> Json:
    """`message` with `reasoning` at `place`, which is a field's name or a shape of content."""
    content = message["content"]
    if place == "blocks" and isinstance(content, str):
        # Such a template wants all of the assistant's messages in one shape.
        texts = {"thoughts": reasoning, "response": content}
        blocks = [{"type": kind, "text": text} for kind, text in texts.items() if text]
        return message | {"content": {"blocks": blocks}}
    if not reasoning or place is None:
        return message
    if place in FIELDS:
        return message | {place: reasoning}
    if place == INLINE and isinstance(content, str):
        opener, closer = map(own, THINK_TAGS)
        return message | {
            "content": concatenated((opener, f"\n{reasoning}\n", closer, "\n\n", content))
        }
    if place == INLINE:
        return message
    return message | {"content": [{"type": "thinking", "thinking": reasoning}, *as_parts(content)]}


def as_parts(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def all_as_parts(messages: list[Json]) -> list[Json]:
    return [
        m | {"content": as_parts(m["content"])} if isinstance(m["content"], str) else m
        for m in messages
    ]
