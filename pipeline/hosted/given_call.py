"""A call that the provider parsed itself, held to the same rules as a call in a model's text."""

from unspool.events import Code, Diagnostic, Frame, Marker, Role
from unspool.events.lexical import JSON
from unspool.stages.calls.json_text import JSON_SPACE, JsonArguments, invalid_json
from unspool.stages.calls.reader import BadCall, Found, malformed, over_limit
from unspool.stages.lexing.json_tracker import JsonTracker
from unspool.stages.limits import DEFAULT_LIMITS


class GivenCall:
    """Checks the arguments as they come. Their closing brace waits for `close`."""

    def __init__(self) -> None:
        self.id = self.name = ""
        self.raw: list[str] = []
        self.fragments: list[str] = []
        """The arguments, as far as they are valid."""
        self.fault: BadCall | None = None
        self.closed = False
        self._tracker = JsonTracker(DEFAULT_LIMITS.nesting)
        self._json = JsonArguments(DEFAULT_LIMITS.nesting)
        self._space: list[str] = []  # whitespace before the arguments' object, or after it
        self._size, self._begun = 0, False

    @property
    def decided(self) -> bool:
        """Whether the arguments have reached their end, or a fault."""
        return self._json.whole or self.fault is not None

    def add(self, text: str, out: Frame) -> None:
        if self.closed:
            if text.strip(JSON_SPACE):
                out.append(Diagnostic(Code.STRAY_TEXT, "Arguments came after a call's end.", text))
            return
        self.raw.append(text)
        if self.fault is None:
            self._take(self._read(text), out)

    def close(self, cut: bool, out: Frame) -> None:
        """`cut` says that the output was stopped before the model had finished."""
        self.closed = True
        if self.fault is None:
            self._take(self._rest(cut), out)

    def _take(self, found: Found, out: Frame) -> None:
        pieces: list[str] = []
        try:
            for item in found:
                if isinstance(item, Diagnostic):
                    out.append(item)
                elif isinstance(item, str):
                    pieces.append(item)
        except BadCall as fault:
            self.fault = fault
        if fragment := "".join(pieces):
            self.fragments.append(fragment)

    def _read(self, text: str) -> Found:
        self._size += len(text)
        if self._size > DEFAULT_LIMITS.call_chars:
            raise over_limit("call_chars", DEFAULT_LIMITS.call_chars)
        at = 0
        if not self._begun:
            at = len(text) - len(text.lstrip(JSON_SPACE))
            self._space.append(text[:at])
            if at < len(text):
                self._begun = True
                yield "".join(self._space) if text[at] == "{" else ""
                self._space.clear()
        while at < len(text) and not self._json.whole:
            end, role = self._tracker.advance(text, at)
            yield self._json.text(text[at:end])
            if role is not None:
                char = "" if role in (Role.JSON_INVALID, Role.TOO_DEEP) else text[end]
                yield from self._json.marker(Marker(char, role, JSON, JSON))
                end += 1
            at = end
        if text[at:].strip(JSON_SPACE):
            raise invalid_json()
        self._space.append(text[at:])

    def _rest(self, cut: bool) -> Found:
        if not self.name:
            raise malformed("The provider gave a call no function name.")
        if self._json.whole:
            yield from self._json.close()
            yield "".join(self._space)
        elif cut or self._begun:
            raise BadCall(Code.CUT_CALL, "The output ended inside a call.")
        else:
            yield "{}"
