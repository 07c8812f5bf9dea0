"""The redactor: takes a pattern out of every event that may spell it."""

import hashlib
from collections.abc import AsyncIterable, AsyncIterator
from string import ascii_letters
from typing import Any, Final

from msgspec.structs import replace

from unspool.events import (
    AnswerDelta,
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    Diagnostic,
    Event,
    Finish,
    Frame,
    Logprobs,
    ValueDelta,
    ValueSet,
)
from unspool.stages.holding import Holder, TextDelta, hold_text, lane_of
from unspool.stages.redacting.holders import JsonRedactor, ProseRedactor
from unspool.stages.redacting.secret import Pattern, Replacement, Secret, unescape
from unspool.stages.value_streamer import stream_values

_WHOLE_TEXTS: Final[dict[type, tuple[str, ...]]] = {
    CallStart: ("name",),
    CallEnd: ("name",),
    CallAborted: ("name", "raw", "reason"),
    Diagnostic: ("message", "raw"),
    Finish: ("stop",),
}
_VALUES: Final = (ValueDelta, AnswerDelta, ValueSet)
_LEAD: Final = 64
"""How much of the text before a token is read with each of its alternatives."""


async def redact(
    frames: AsyncIterable[Frame], *, pattern: Pattern, replacement: Replacement = "[redacted]"
) -> AsyncIterator[Frame]:
    """Replace each match of `pattern`, as `re.sub` would, wherever the model wrote it."""
    turn = _Turn(Secret(pattern, replacement))
    redacted = hold_text(turn.without_copies(frames), turn.holder_for)
    # Values that an earlier stage decoded are decoded again, from the redacted text.
    async for frame in stream_values(redacted):
        yield [made for event in frame for made in turn.clean(event)]


class _Turn:
    def __init__(self, secret: Secret) -> None:
        self._secret = secret
        self._prose: dict[object, Holder] = {}
        self._fragments: list[str] = []
        self._logprobs: list[dict[str, Any]] = []
        self._has_values = False

    async def without_copies(self, frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
        """Take out the events that spell the text a second time."""
        async for frame in frames:
            out: Frame = []
            for event in frame:
                if isinstance(event, Logprobs):
                    self._logprobs += event.entries
                elif isinstance(event, _VALUES):
                    self._has_values = True
                else:
                    out.append(event)
            yield out

    def holder_for(self, delta: TextDelta) -> Holder:
        if isinstance(delta, ArgumentsDelta):
            return JsonRedactor(self._secret)
        return self._prose.setdefault(lane_of(delta), ProseRedactor(self._secret))

    def clean(self, event: Event) -> Frame:
        """What leaves in the place of an event. Deltas have been redacted already."""
        if isinstance(event, _VALUES) and not self._has_values:
            return []
        for name in _WHOLE_TEXTS.get(type(event), ()):
            if text := getattr(event, name):
                event = replace(event, **{name: self._secret.in_raw(text)})
        if isinstance(event, CallStart | CallEnd | CallAborted):
            event = replace(event, id=self._id(event.id))
        if isinstance(event, CallStart):
            self._fragments = []
        elif isinstance(event, ArgumentsDelta):
            self._fragments.append(event.text)
        elif isinstance(event, CallEnd):
            event = replace(event, arguments="".join(self._fragments) or self._whole(event))
        elif isinstance(event, Finish) and (entries := self._safe_logprobs()):
            return [Logprobs(entries), event]
        return [event]

    def _whole(self, call: CallEnd) -> str:
        redactor = JsonRedactor(self._secret)
        redactor.held = call.arguments
        return "".join(redactor.release(final=True))

    def _id(self, given: str) -> str:
        """An id must stay unique and plain, so one that matches gives way to nine letters."""
        if not given or not self._spells(given):
            return given
        digest = hashlib.sha256(given.encode(errors="surrogatepass")).digest()
        return "".join(ascii_letters[byte % len(ascii_letters)] for byte in digest[:9])

    def _safe_logprobs(self) -> list[dict[str, Any]]:
        """Tokens do not line up with the text, so a turn with any match gives none."""
        entries = self._logprobs
        tokens = "".join(str(entry.get("token", "")) for entry in entries)
        if self._secret.found or self._spells(tokens) or self._spells(_from_bytes(*entries)):
            return []
        safe, lead = [], ""
        for entry in entries:
            if others := entry.get("top_logprobs"):
                entry = entry | {"top_logprobs": [o for o in others if self._is_safe(o, lead)]}
            safe.append(entry)
            lead = (lead + str(entry.get("token", "")))[-_LEAD:]
        return safe

    def _is_safe(self, other: dict[str, Any], lead: str) -> bool:
        texts = {str(other.get("token", "")), _from_bytes(other)}
        return not any(self._spells(text) or self._spells(lead + text) for text in texts)

    def _spells(self, raw: str) -> bool:
        matches = self._secret.pattern.finditer
        return any(match[0] for text in {raw, unescape(raw)} for match in matches(text))


def _from_bytes(*entries: dict[str, Any]) -> str:
    return b"".join(bytes(entry.get("bytes") or ()) for entry in entries).decode(errors="replace")
