"""What a survey found. Its size does not grow with the number of streams."""

from typing import Final

import msgspec
from msgspec import field

from unspool.events import Code, Message
from unspool.events.stream import NATURAL_REASONS

_LISTED: Final = 1000
_EXCERPT: Final = 200


class Finding(msgspec.Struct, frozen=True):
    """`line` is None for a whole file, and `raw` is the start of the model's text."""

    file: str
    line: int | None
    id: str | None
    message: str
    raw: str = ""


class Findings(msgspec.Struct):
    count: int = 0
    examples: list[Finding] = []

    def add(self, finding: Finding, kept: int = _LISTED) -> None:
        self.merge(Findings(1, [finding]), kept)

    def merge(self, other: "Findings", kept: int = _LISTED) -> None:
        self.count += other.count
        self.examples += other.examples[: kept - len(self.examples)]


class Counts(msgspec.Struct):
    complete: int = 0
    cut: int = 0
    malformed: int = 0

    def merge(self, other: "Counts") -> None:
        self.complete += other.complete
        self.cut += other.cut
        self.malformed += other.malformed


class Report(msgspec.Struct):
    streams: Counts = field(default_factory=Counts)
    calls: Counts = field(default_factory=Counts)
    diagnostics: dict[str, Findings] = {}
    chunking: Findings = field(default_factory=Findings)
    unreadable: Findings = field(default_factory=Findings)

    def add(self, message: Message, file: str, line: int | None, id: str | None) -> None:
        cut = sum(call.code is Code.CUT_CALL for call in message.aborted_calls)
        malformed = len(message.aborted_calls) - cut
        self.calls.merge(Counts(len(message.tool_calls), cut, malformed))
        if malformed:
            self.streams.malformed += 1
        elif cut or message.finish_reason not in NATURAL_REASONS:
            self.streams.cut += 1
        else:
            self.streams.complete += 1
        for note in message.diagnostics:
            finding = Finding(file, line, id, note.message, note.raw[:_EXCERPT])
            self.diagnostics.setdefault(str(note.code), Findings()).add(finding, 1)

    def merge(self, later: "Report") -> None:
        self.streams.merge(later.streams)
        self.calls.merge(later.calls)
        for code, findings in later.diagnostics.items():
            self.diagnostics.setdefault(code, Findings()).merge(findings, 1)
        self.chunking.merge(later.chunking)
        self.unreadable.merge(later.unreadable)
