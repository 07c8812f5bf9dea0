"""Prints the raw text as a table, with notes that point at it.

The model's text stands only behind the bar, so it cannot forge a row or a note.
"""

import textwrap
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import tee
from typing import Any, Final

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from unspool.cli.explaining.other_formats import better_formats
from unspool.cli.explaining.spellings import uncounted_markers
from unspool.cli.explaining.trace import Note, Piece, Trace
from unspool.cli.terminal import inert
from unspool.events import Message, SourceError
from unspool.events.lexical import CALL_CHANNELS, CONTENT, REASONING
from unspool.recordings import Recording
from unspool.recordings.recording import replay_model, replay_pipeline, replay_setup

_MARGIN: Final = 30
"""The width of the columns for the channel and the role."""
_PIPE_WIDTH: Final = 120
_COLOURS: Final = {REASONING: "magenta", CONTENT: "green"} | dict.fromkeys(CALL_CHANNELS, "cyan")
_SIGNS: Final = str.maketrans({"\n": "↵", "\t": "→"})

_Row = list[tuple[str, str]]
"""Text and its style."""


def explain(recording: Recording, name: str, model: str | None, overrides: dict[str, Any]) -> None:
    # A call that is held back would be reported far from its place.
    options = overrides | {"calls": "incremental"}
    tokenizer, template = options.pop("tokenizer", None), options.pop("template", None)
    loaded = replay_model(recording, model, tokenizer, template)
    setup = replay_setup(recording, loaded, **options)
    pipeline = replay_pipeline(recording, setup)
    if pipeline.origin is None:
        raise SourceError(
            f"{name} is a chat that its server has already parsed, so it has no raw text to "
            "explain: replay it without --explain, or capture the engine's /v1/completions"
        )
    steps, kept = tee(recording.steps)  # a capture can be read only once
    trace = Trace(pipeline, (delta for _, delta in replace(recording, steps=steps).timed()))
    recording = replace(recording, steps=list(kept))
    ids = [id for _, delta in recording.steps for id in delta.token_ids]
    format = setup.model.spoken
    table = format.in_dialect(format.dialect_in([trace.text])).table
    notes = [*trace.notes, *uncounted_markers(trace, table, loaded.vocabulary, ids)]

    console = Console()
    label = f"{name} ({recording.id:.80})" if recording.id else name
    _print(console, [[(f"{label}, read as {loaded.format.name}", "bold")]])
    width = console.width if console.is_terminal else _PIPE_WIDTH
    _print(console, _table(trace.pieces, notes, max(width - _MARGIN - 2, 40)))
    if trace.message is None:
        raise trace.failure or SourceError()
    _print(console, [[(_outcome(trace.message), "bold")]])
    options["tokenizer"] = tokenizer
    if names := better_formats(recording, options, trace.message, table.tokens):
        others = f" (or {', '.join(names[1:])})" if names[1:] else ""
        hint = f"Another format reads this cleanly: try --model {names[0]}{others}"
        _print(console, [[(hint, "bold yellow")]])
    console.line()


def _outcome(message: Message) -> str:
    stop = f" at {message.stop!r}" if message.stop else ""
    calls = f"{len(message.tool_calls)} delivered, {len(message.aborted_calls)} aborted"
    return f"finish {message.finish_reason}{stop}; calls: {calls}"


def _table(pieces: list[Piece], notes: list[Note], width: int) -> Iterator[_Row]:
    yield [(f"{'channel':13}{'marker':{_MARGIN - 13}}  text", "dim")]
    waiting = deque(sorted(notes, key=lambda note: note.start))
    lines = [line for piece in pieces for line in _lines(piece, width)] or [Piece(0, "", "")]
    for line in lines:
        colour = _COLOURS.get(line.channel, "default")
        text = _shown(line.text) if line.text or not line.role else "(no text)"
        yield [
            (f"{line.channel:12} {line.role:{_MARGIN - 13}}", colour),
            ("| ", "dim"),
            (text, f"bold reverse {colour}" if line.role and line.text else colour),
        ]
        while waiting and (waiting[0].start < line.start + len(line.text) or line is lines[-1]):
            yield from _pointer(waiting.popleft(), line, width)


def _lines(piece: Piece, width: int) -> Iterator[Piece]:
    """Text is cut at line ends and to the width, between words if it can be. A marker is not."""
    if piece.role:
        yield piece
        return
    at = 0
    while at < len(piece.text):
        line = piece.text[at : at + width]
        line = line[: line.find("\n") + 1 or None]
        while (excess := cell_len(_shown(line)) - width) > 0:
            line = line[: -max(excess // 6, 1)]  # an escape is the widest, with six cells
        if not line.endswith("\n") and at + len(line) < len(piece.text):
            line = line[: line.rfind(" ", len(line) // 2) + 1 or None]
        yield piece._replace(start=piece.start + at, text=line)
        at += len(line)


def _pointer(note: Note, line: Piece, width: int) -> Iterator[_Row]:
    start, end = max(note.start - line.start, 0), note.end - line.start
    indent = " " * (_MARGIN + 2 + cell_len(_shown(line.text[:start])))
    carets = indent + "^" * max(cell_len(_shown(line.text[start:end])), 1)
    if len(carets) + len(note.text) < _MARGIN + 2 + width:
        yield [(f"{carets} {note.text}", f"bold {note.style}")]
        return
    yield [(carets, f"bold {note.style}")]
    for words in textwrap.wrap(note.text, width):
        yield [(" " * (_MARGIN + 2) + words, f"bold {note.style}")]


def _shown(text: str) -> str:
    return inert(text).translate(_SIGNS)


def _print(console: Console, rows: Iterable[_Row]) -> None:
    segments = []
    for row in rows:
        segments += [Segment(_shown(text), Style.parse(style)) for text, style in row]
        segments.append(Segment.line())
    console.print(Segments(segments), crop=False)
