"""A chat request, validated and resolved. Prompt, grammar and pipeline all come from it."""

from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec

Json: TypeAlias = dict[str, Any]


class ToolChoice(NamedTuple):
    """`names` is None where every tool is allowed."""

    mode: Literal["auto", "none", "required", "named"]
    names: tuple[str, ...] | None = None


class Effort(NamedTuple):
    """How hard to think, and the field of the request that said so."""

    word: str
    field: str


class ChatRequest(msgspec.Struct, frozen=True, kw_only=True):
    """It shares no object with the caller's request."""

    messages: list[Json]
    tools: list[Json]
    """As the request gave them at its top level."""
    dynamic_tools: list[Json]
    """Those that system messages added."""
    functions: dict[str, Json]
    """Every function of either kind, by name."""
    tool_choice: ToolChoice
    parallel_tool_calls: bool
    thinking: bool | None
    """None leaves it to the model."""
    effort: Effort | None
    response_format: Literal["text", "json_object", "json_schema"]
    response_schema: Any
    template_options: Json
    """The rest of `chat_template_kwargs`."""

    @property
    def callable_functions(self) -> list[Json]:
        mode, names = self.tool_choice
        wanted = () if mode == "none" else self.functions if names is None else dict.fromkeys(names)
        return [self.functions[name] for name in wanted]
