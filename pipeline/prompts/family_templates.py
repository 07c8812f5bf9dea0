"""What some families' chat templates need beyond the usual."""

import hashlib
import re

from unspool.prompts.history import calls_of, in_call_order, one_call_a_message, write_arguments
from unspool.prompts.templates import ChatTemplate
from unspool.requests.chat_request import ChatRequest, Json


class DeepSeekTemplate(ChatTemplate):
    def history(self, messages: list[Json]) -> list[Json]:
        """These templates join a call's arguments to the prompt as text."""
        write_arguments(messages)
        return in_call_order(messages)


class HarmonyTemplate(ChatTemplate):
    def history(self, messages: list[Json]) -> list[Json]:
        messages = one_call_a_message(super().history(messages))
        for message in messages:
            # Beside a call the template takes one text, which it shows as reasoning.
            texts = message.get("reasoning"), message.pop("content") if calls_of(message) else None
            if thought := "\n".join(filter(None, texts)):
                message["thinking"] = thought
        return messages

    def variables(self, request: ChatRequest, tools: list[Json]) -> Json:
        """The template fails on a function with no description."""
        described = [t | {"function": {"description": ""} | t.get("function", t)} for t in tools]
        return super().variables(request, described)


class Llama3Template(ChatTemplate):
    def history(self, messages: list[Json]) -> list[Json]:
        return one_call_a_message(super().history(messages))


def _short_id(id: str | None) -> str:
    if id is not None and re.fullmatch("[A-Za-z0-9]{9}", id):
        return id
    return hashlib.sha256(ascii(id).encode()).hexdigest()[:9]


class MistralTemplate(ChatTemplate):
    def history(self, messages: list[Json]) -> list[Json]:
        """These templates refuse an id that is not nine letters and digits."""
        messages = super().history(messages)
        for message in messages:
            for call in calls_of(message):
                call["id"] = _short_id(call.get("id"))
            if message["role"] == "tool":
                message["tool_call_id"] = _short_id(message.get("tool_call_id"))
        return messages
