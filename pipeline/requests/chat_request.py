"""A chat request as typed values. Prompt, grammar and pipeline all come from them.

Nothing here shares an object with the caller's request. A prompt must show a tool, and a template
a message, with keys that we do not know and in the caller's order. So such a value keeps the JSON
that it was decoded from, as `given`.
"""

import json
from functools import cached_property
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import msgspec

Json: TypeAlias = dict[str, Any]

IMAGE_PARTS: Final = ("image", "image_url")
MEDIA_PARTS: Final = (*IMAGE_PARTS, "video", "video_url")
FILE_PARTS: Final = (
    *("file", "input_file", "document", "container_upload"),
    *("audio", "audio_url", "input_audio", "output_audio", "input_video"),
)
"""What the three protocols can carry and no prompt takes."""

_encode = msgspec.json.Encoder().encode


def to_json(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # a lone surrogate can be written only as an escape
        return json.dumps(value, separators=(",", ":")).encode()


class Tool(msgspec.Struct, frozen=True):
    given: Json
    function: Json | None
    """The part of `given` with the name and the schema; None for a tool that is no function."""


class ToolChoice(NamedTuple):
    """`names` is None where every tool is allowed."""

    mode: Literal["auto", "none", "required", "named"]
    names: tuple[str, ...] | None = None

    @property
    def forces_a_call(self) -> bool:
        return self.mode in ("required", "named")


class Effort(NamedTuple):
    """How hard to think, and the field of the request that said so."""

    word: str
    field: str


class TextPart(msgspec.Struct, frozen=True):
    text: str
    pieces: tuple[str, ...] = ()
    """The parts that it was joined from, for a reference encoder that takes them one by one."""


class MediaPart(msgspec.Struct, frozen=True):
    """Content that is not text. `field` is its place in the request, for errors."""

    type: str
    field: str
    given: Json


class ImagePart(MediaPart, frozen=True):
    url: str | None
    """Unchecked. None if the part only marks a place, and the image travels apart from it."""


ContentPart: TypeAlias = TextPart | MediaPart


class PastCall(msgspec.Struct, frozen=True):
    """A call in the history. Its arguments need not be valid JSON."""

    id: str | None
    name: str
    arguments: str | Json | None


class ChatMessage(msgspec.Struct, frozen=True, kw_only=True):
    role: str
    """One of system, user, assistant and tool."""
    content: tuple[ContentPart, ...]
    name: str | None
    reasoning: str
    calls: tuple[PastCall, ...]
    call_id: str | None
    """The call that a tool's result answers."""
    tool_name: str | None
    """The tool that a result says it is from."""
    tools: tuple[Tool, ...]
    """Those that a system message adds."""
    given: Json
    """With `role` as above, and with every part of text in one shape."""


class OutputRules(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """What the next turn may hold. This is all of a request that a grammar or a parser needs."""

    all_tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = ToolChoice("auto")
    parallel_tool_calls: bool = True
    response_format: Literal["text", "json_object", "json_schema"] = "text"
    response_schema: Any = None
    cache_salt: str | None = None
    """Only requests with the same salt share a grammar that is kept."""

    @property
    def at_most_one_call(self) -> bool:
        return self.tool_choice.mode == "named" or not self.parallel_tool_calls

    @cached_property
    def functions(self) -> dict[str, Json]:
        """Every function, by name."""
        return {tool.function["name"]: tool.function for tool in self.all_tools if tool.function}

    @property
    def callable_functions(self) -> list[Json]:
        mode, names = self.tool_choice
        wanted = () if mode == "none" else self.functions if names is None else dict.fromkeys(names)
        return [self.functions[name] for name in wanted]


class ChatRequest(OutputRules, frozen=True, kw_only=True):
    """The rules, and what only the prompt needs."""

    conversation: tuple[ChatMessage, ...] = ()
    top_level_tools: tuple[Tool, ...] = ()
    """`all_tools` has these, and then those that system messages add."""
    thinking: bool | None = None
    """None leaves it to the model."""
    effort: Effort | None = None
    template_options: Json = {}
    """The rest of `chat_template_kwargs`."""
    add_generation_prompt: bool = True
    continues: Literal["reasoning", "content"] | None = None
    """The part of the last message that the model is to go on with, if any."""

    @property
    def call_ids(self) -> frozenset[str]:
        """Those that the history holds, in calls or in results."""
        found = ((m.call_id, *(call.id for call in m.calls)) for m in self.conversation)
        return frozenset(id for ids in found for id in ids if isinstance(id, str))

    @property
    def messages(self) -> list[Json]:
        return [message.given for message in self.conversation]

    @property
    def tools(self) -> list[Json]:
        return [tool.given for tool in self.top_level_tools]
