"""How Tencent's HY-V3 writes a turn.

    Need the weather.</think>Checking.<tool_calls>
    <tool_call>get_weather<tool_sep>
    <arg_key>city</arg_key>
    <arg_value>Paris</arg_value>
    </tool_call>
    </tool_calls><｜hy_eos｜>

Every marker carries its checkpoint's suffix, as in `<think:opensource>`, or none. Where there is
a suffix, the bare spellings are ordinary text.

HY-V4 has no `<tool_sep>` and no line breaks, and ends its turn with `<｜hy_end｜>`.
"""

import re
from dataclasses import dataclass
from typing import Any

from unspool.stages.lexing.terminals import Mark, marker
from unspool.syntax.tagged import Tagged
from unspool.syntax.think_tags import think_tags

_SUFFIX = r"(?::[A-Za-z0-9_.-]{1,32})?"
_TAGS = ("think", "tool_calls", "tool_call", "arg_key", "arg_value")
_RESERVED_TAGS = ("tool_responses", "tool_response")
_WORDS = {
    3: ("hy_eos", "hy_User", "hy_Assistant", "hy_begin_of_sentence", "hy_pad", "reasoning_mode"),
    4: ("hy_end", "hy_start", "hy_middle", "reasoning_mode"),
}
"""Each version's stop token, and then its other control tokens."""
_NAMES = "|".join((*_TAGS, *_RESERVED_TAGS, "tool_sep", *_WORDS[3], *_WORDS[4]))

ANY_MARKER = re.compile(f"<[/｜]?(?:{_NAMES})({_SUFFIX})｜?>")


@dataclass(frozen=True)
class Markers:
    """The markers of one checkpoint. With `suffix=None`, those of any checkpoint."""

    suffix: str | None
    version: int

    @property
    def spacing(self) -> str:
        return "\n" if self.version == 3 else ""

    @property
    def name_end(self) -> Mark | None:
        return self.tag("tool_sep") if self.version == 3 else None

    def tag(self, name: str) -> Mark:
        return self._mark(f"<{name}", ">")

    def pair(self, name: str) -> tuple[Mark, Mark]:
        return self.tag(name), self.tag(f"/{name}")

    def word(self, name: str) -> Mark:
        return self._mark(f"<｜{name}", "｜>")

    def _mark(self, head: str, tail: str) -> Mark:
        if self.suffix is None:
            return Mark(head + tail, head + _SUFFIX + tail, "<", (head + tail,))
        return marker(head + self.suffix + tail)


def parts(markers: Markers) -> dict[str, Any]:
    """The fields of a format that depend on the suffix."""
    tags = [tag for name in (*_TAGS, *_RESERVED_TAGS) for tag in markers.pair(name)]
    stop, *words = map(markers.word, _WORDS[markers.version])
    return {
        "channels": think_tags(*markers.pair("think")),
        "calls": Tagged(
            section=markers.pair("tool_calls"),
            call=markers.pair("tool_call"),
            name_end=markers.name_end,
            key=markers.pair("arg_key"),
            value=markers.pair("arg_value"),
            spacing=markers.spacing,
        ),
        "stop": (stop,),
        "reserved": (*tags, *filter(None, [markers.name_end]), *words),
    }
