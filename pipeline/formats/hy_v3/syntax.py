"""How Tencent's HY-V3 writes a turn.

    Need the weather.</think>Checking.<tool_calls>
    <tool_call>get_weather<tool_sep>
    <arg_key>city</arg_key>
    <arg_value>Paris</arg_value>
    </tool_call>
    </tool_calls><｜hy_eos｜>

Every marker carries its checkpoint's suffix, as in `<think:opensource>`, or none. Where there is
a suffix, the bare spellings are ordinary text.
"""

import re
from dataclasses import dataclass
from typing import Any

from unspool.formats.tagged import Tagged
from unspool.formats.think_tags import think_tags
from unspool.stages.lexing.marks import Mark, marker

_SUFFIX = r"(?::[A-Za-z0-9_.-]{1,32})?"
_TAGS = ("think", "tool_calls", "tool_call", "arg_key", "arg_value")
_RESERVED_TAGS = ("tool_responses", "tool_response")
_RESERVED_WORDS = ("hy_User", "hy_Assistant", "hy_begin_of_sentence", "hy_pad", "reasoning_mode")
_NAMES = "|".join((*_TAGS, *_RESERVED_TAGS, *_RESERVED_WORDS, "tool_sep", "hy_eos"))

ANY_MARKER = re.compile(f"<[/｜]?(?:{_NAMES})({_SUFFIX})｜?>")


@dataclass(frozen=True)
class Markers:
    """The markers of one checkpoint. With `suffix=None`, those of any checkpoint."""

    suffix: str | None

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
    return {
        "channels": think_tags(*markers.pair("think")),
        "calls": Tagged(
            section=markers.pair("tool_calls"),
            call=markers.pair("tool_call"),
            name_end=markers.tag("tool_sep"),
            key=markers.pair("arg_key"),
            value=markers.pair("arg_value"),
            spacing="\n",
        ),
        "stop": (markers.word("hy_eos"),),
        "reserved": (*tags, markers.tag("tool_sep"), *map(markers.word, _RESERVED_WORDS)),
    }
