"""A live, coloured view of a stream."""

from rich.console import Console

from unspool.cli.terminal import inert
from unspool.events import (
    ArgumentsDelta,
    CallAborted,
    CallStart,
    ChannelDelta,
    ContentDelta,
    Diagnostic,
    Event,
    Finish,
    Frame,
    ReasoningDelta,
)

_SHOWN_CHARS = 200


class PrettyView:
    """Headings stand at the margin and the model's text is indented, so it cannot forge one."""

    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self._section: object = None
        self._mid_line = False
        self._names: dict[int, str] = {}

    def show(self, frame: Frame) -> None:
        for event in frame:
            self._show(event)

    def close(self) -> None:
        if self._mid_line:
            self._console.out("")
            self._mid_line = False

    def _show(self, event: Event) -> None:
        match event:
            case ReasoningDelta(text):
                self._text("reasoning", "magenta", text, "dim italic")
            case ContentDelta(text):
                self._text("answer", "green", text, None)
            case ChannelDelta(channel, text):
                self._text(f"channel {channel}", "blue", text, None)
            case CallStart(index, name, id):
                self._names[index] = f"call {name} ({id})"
                self._heading(self._names[index], "cyan")
            case ArgumentsDelta(index, text):
                self._text(self._names.get(index, "call"), "cyan", text, "cyan")
            case CallAborted(name=name, code=code):
                self._heading(f"aborted {name or 'call'}: {code}", "red")
            case Diagnostic(code, message, raw):
                self._heading(f"diagnostic {code}: {message}", "yellow")
                if raw:
                    more = "..." if len(raw) > _SHOWN_CHARS else ""
                    self._write(raw[:_SHOWN_CHARS] + more, "yellow")
            case Finish(reason, stop, usage):
                counted = usage is not None and usage.completion_tokens is not None
                tokens = f", {usage.completion_tokens} tokens" if usage and counted else ""
                matched = f" at {stop!r}" if stop else ""
                self._heading(f"finish {reason}{matched}{tokens}", "default")

    def _text(self, section: str, colour: str, text: str, style: str | None) -> None:
        if section != self._section:
            self._heading(section, colour)
        self._write(text, style)

    def _heading(self, title: str, colour: str) -> None:
        self.close()
        self._section = title
        self._console.out(inert(title).replace("\n", "\\n"), style=f"bold {colour}")

    def _write(self, text: str, style: str | None) -> None:
        shown = ("" if self._mid_line else "  ") + inert(text).replace("\n", "\n  ")
        self._mid_line = not text.endswith("\n")
        self._console.out(shown if self._mid_line else shown[:-2], style=style, end="")
