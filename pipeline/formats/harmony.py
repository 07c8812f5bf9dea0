"""OpenAI's Harmony, for gpt-oss. A turn is several messages. The line breaks are not part of it.

    <|channel|>analysis<|message|>Need the weather.<|end|>
    <|start|>assistant<|channel|>commentary<|message|>Checking.<|end|>
    <|start|>assistant<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>
    {"city": "Paris"}<|call|>

A message with a recipient is a call, whatever its channel; the recipient may also come first.
"""

import re
from collections.abc import Sequence

from unspool.events import Message, Role, ToolCall
from unspool.events.lexical import CONTENT, REASONING, STRAY
from unspool.prompts.history import calls_of, one_call_a_message
from unspool.prompts.templates import ChatTemplate
from unspool.requests.chat_request import ChatRequest, Json
from unspool.stages.calls.header_json_reader import Header
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.modes import Mode, Rule, spaced
from unspool.stages.lexing.terminals import NOTHING, Mark, either, lookahead, marker
from unspool.syntax.format import Format
from unspool.syntax.header_json import HeaderJson
from unspool.syntax.sides import ENDED, Calls, Channels, Opening, start_mode

_START, _END, _CALL = "<|start|>", "<|end|>", "<|call|>"
_CHANNEL, _CONSTRAIN, _MESSAGE = "<|channel|>", "<|constrain|>", "<|message|>"
_HEADER, _LOST = "header", "lost"

_NEXT = marker(_START, after="assistant")
_TYPE = rf"(?: ?(?:{re.escape(_CONSTRAIN)} ?| )[\w/-]{{0,32}}+)? ?"
_RECIPIENT = rf"(?:{re.escape(_CHANNEL)}\w{{0,32}}+{_TYPE})? ?to=(?!assistant)"


def _heading(*channels: str) -> Mark:
    pattern = rf"{re.escape(_CHANNEL)}(?:{'|'.join(channels)}){_TYPE}{re.escape(_MESSAGE)}"
    return Mark(_CHANNEL + channels[0] + _MESSAGE, pattern, "<", (_CHANNEL, _CONSTRAIN, _MESSAGE))


_ANALYSIS, _FINAL = _heading("analysis"), _heading("final", "commentary")


def _read_header(text: str, tools: Toolbox) -> Header | None:
    """The built-in tools, `python` and `browser`, count only if the request offers them."""
    words = text.replace(_CHANNEL, " ").replace(_CONSTRAIN, " ").split()
    recipients = {word.removeprefix("to=") for word in words if word.startswith("to=")}
    if len(recipients) != 1 or not all(re.fullmatch(r"to=\S+|[\w/-]+", word) for word in words):
        return None
    recipient = recipients.pop()
    name = recipient.removeprefix("functions.")
    return Header(name) if name and (name != recipient or name in tools.names()) else None


def _write_header(call: ToolCall, index: int) -> str:
    return f"{_CHANNEL}commentary to=functions.{call.name} {_CONSTRAIN}json"


class _Messages(Channels):
    after_calls = _HEADER

    def modes(self, calls: Calls, stops: Sequence[Mark]) -> list[Mode]:
        onward = [Rule(mark, to=_HEADER) for mark in (either(_END, _CALL), _NEXT)]
        final = Rule(_FINAL, to=CONTENT)
        headings = [*calls.entries(), Rule(_ANALYSIS, to=REASONING), final]
        ends = [Rule(stop, Role.END, ENDED) for stop in stops]
        unknown = Rule(lookahead(f"{re.escape(_CHANNEL)}| to="), to=_LOST)
        to_itself = Mark("", rf"{re.escape(_CHANNEL)}\w{{1,32}}+ to=assistant(?=<\|channel)", "<")
        headings.append(Rule(to_itself, slip="A message had two headers."))
        next_message = Rule(_NEXT.followed_by(f"{re.escape(_CHANNEL)}| to="), to=_HEADER)
        bare = Rule(NOTHING, to=CONTENT, slip="A message had no header.")
        return [
            Mode(start_mode("turn"), STRAY, otherwise=Rule(NOTHING, to=_HEADER)),
            Mode(start_mode("reasoning"), REASONING, otherwise=Rule(NOTHING, to=REASONING)),
            Mode(start_mode("content"), CONTENT, otherwise=Rule(NOTHING, to=CONTENT)),
            Mode(_HEADER, STRAY, (*spaced([*onward, *headings, *ends]), unknown), bare),
            Mode(
                REASONING,
                REASONING,
                (Rule(marker(_END), Role.REASONING_CLOSE, _HEADER), next_message, final),
                verbatim=True,
            ),
            Mode(CONTENT, CONTENT, tuple(onward)),
            Mode(_LOST, STRAY, tuple(onward)),
        ]

    def opening(self, prompt: str, tokens: frozenset[str]) -> Opening | None:
        at = max(map(prompt.rfind, (_START, _END, _CHANNEL)))
        if at < 0:
            return None
        if _MESSAGE not in prompt[at:]:
            return "turn"
        return "reasoning" if prompt.startswith(_CHANNEL + "analysis", at) else "content"

    def write(self, message: Message, calls: str, opening: Opening) -> str:
        heading = _FINAL.text.replace("final", "commentary") if calls else _FINAL.text
        texts = (_ANALYSIS.text, message.reasoning), (heading, message.content)
        parts = [heading + text + _END for heading, text in texts if text]
        return _NEXT.text.join(filter(None, [*parts, calls]))


class _Template(ChatTemplate):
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


FORMATS = (
    Format(
        "harmony",
        (r"gpt-?oss",),
        title="gpt-oss",
        channels=_Messages(),
        calls=HeaderJson(
            call=(lookahead(_RECIPIENT), either(_CALL, _END)),
            in_header=(_CHANNEL, _CONSTRAIN),
            arguments=_MESSAGE,
            ends_at_brace=True,
            separator=_NEXT.text,
            read_header=_read_header,
            write_header=_write_header,
        ),
        stop=("<|return|>", _CALL, "<|endoftext|>"),
        prompt=_Template(),
    ),
)
