"""What Kimi K2's chat templates need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from unspool.prompts.history import SETTLED_ID, calls_of, sort_keys, write_arguments
from unspool.prompts.kimi.typescript import declare
from unspool.prompts.prompt import Prompt, Template
from unspool.prompts.templates import ChatTemplate
from unspool.requests.chat_request import MEDIA_PARTS, ChatRequest, Json

_UNWRITTEN = frozenset(
    {"[BOS]", "[EOS]", "[EOT]", "[UNK]", "[PAD]", "<|start_header_id|>", "<|end_header_id|>"}
)
"""Control tokens that no prompt shows. With no tokenizer, they are known only from here."""


@dataclass(frozen=True)
class KimiTemplate(ChatTemplate):
    always_thinks: bool = False
    media: Sequence[str] = MEDIA_PARTS

    def thinking(self, request: ChatRequest) -> bool:
        return self.always_thinks or request.thinking is not False

    def render(
        self,
        request: ChatRequest,
        template: Template | None,
        add_generation_prompt: bool,
        image_prompts: Sequence[str] | None,
    ) -> Prompt:
        prompt = super().render(request, template, add_generation_prompt, image_prompts)
        return replace(prompt, written_tokens=prompt.written_tokens | _UNWRITTEN)

    def history(self, messages: list[Json]) -> list[Json]:
        write_arguments(messages)
        return self.with_own_ids(messages)

    def with_own_ids(self, messages: list[Json]) -> list[Json]:
        """The template shows a call's id and never its name, so the ids must be the model's own."""
        count = 0
        renamed: dict[str | None, list[str]] = {}
        for message in messages:
            if message["role"] == "assistant":
                renamed = {}  # clients use the same ids again in later turns
            for call in calls_of(message):
                new = f"functions.{call['function']['name']}:{count}"
                new = call.get("id", new) if call.get(SETTLED_ID) else new
                renamed.setdefault(call.get("id"), []).append(new)
                call["id"], count = new, count + 1
            if message["role"] == "tool" and (ids := renamed.get(message.get("tool_call_id"))):
                message["tool_call_id"] = ids.pop(0) if len(ids) > 1 else ids[0]
        return messages

    def variables(self, request: ChatRequest, tools: list[Json]) -> Json:
        tools = sort_keys(tools)
        variables = {
            "tools": tools or None,
            "tools_ts_str": declare(tools),
            "thinking": self.thinking(request),
        }
        return variables | {"preserve_thinking": True} if self.always_thinks else variables
