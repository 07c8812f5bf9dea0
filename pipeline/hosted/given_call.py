"""A call that the provider parsed itself, held to the same rules as a call in a model's text."""

import json

from unspool.events import Code, Diagnostic, Frame, Marker, Role
from unspool.events.lexical import JSON
from unspool.hosted.argument_pieces import ArgumentPieces, adds_nothing
from unspool.stages.calls.json_text import JSON_SPACE, JsonArguments, invalid_json
from unspool.stages.calls.reader import BadCall, Found, malformed, over_limit
from unspool.stages.lexing.json_tracker import JsonTracker
from unspool.stages.limits import DEFAULT_LIMITS


class GivenCall:
    """Checks the arguments as they come. Their closing brace waits for `close`."""

    def __init__(self, index: int | None = None, custom: bool = False) -> None:
        """A `custom` call's raw input becomes the argument `input`, as on the gateway."""
        self.index, self.custom = index, custom
        self.original: GivenCall | None = None
        """An earlier call, of which this one may be only a copy."""
        self.id = self.name = ""
        self.raw: list[str] = []
        self.fragments: list[str] = []
        """The arguments, as far as they are valid."""
        self.fault: BadCall | None = None
        self.closed = False
        self._tracker = JsonTracker(DEFAULT_LIMITS.nesting)
        self._json = JsonArguments(DEFAULT_LIMITS.nesting)
        self._pieces = ArgumentPieces()
        self._around: list[str] = []  # whitespace before the arguments' object, or all after it
        self._read_so_far: list[str] = []
        self._size, self._begun = 0, False

    @property
    def decided(self) -> bool:
        """Whether the arguments have reached their end, or a fault."""
        return self._json.whole or self.fault is not None

    @property
    def is_blank(self) -> bool:
        """Whether it has no arguments yet, or only a placeholder for them."""
        return not self.raw if self.custom else self._pieces.is_blank

    @property
    def is_whole(self) -> bool:
        """Whether it could end here."""
        return self.decided or self._pieces.may_be_whole

    @property
    def is_copy(self) -> bool:
        """Whether, now that it is closed, it has said nothing that its original did not."""
        if self.original is None or (self.fault and self.raw):
            return False
        return adds_nothing("".join(self.fragments), "".join(self.original.fragments))

    def restates(self, text: str) -> bool:
        return self._pieces.restates(text)

    def add(self, text: str, out: Frame) -> None:
        if self.closed:
            if not adds_nothing(text, "".join(self.fragments)):
                out.append(Diagnostic(Code.STRAY_TEXT, "Arguments came after a call's end.", text))
            return
        if self.custom:
            certain = ("" if self.raw else '{"input": "') + json.dumps(text, ensure_ascii=False)[
                1:-1
            ]
        else:
            certain = text if self._json.whole else self._pieces.add(text)
        self.raw.append(text)
        if self.fault is None:
            self._take(self._read(certain), out)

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
        self._read_so_far.append(text)
        self._size += len(text)
        if self._size > DEFAULT_LIMITS.call_chars:
            raise over_limit("call_chars", DEFAULT_LIMITS.call_chars)
        at = 0
        if not self._begun:
            at = len(text) - len(text.lstrip(JSON_SPACE))
            self._around.append(text[:at])
            if at < len(text):
                self._begun = True
                yield "".join(self._around) if text[at] == "{" else ""
                self._around.clear()
        while at < len(text) and not self._json.whole:
            end, role = self._tracker.advance(text, at)
            yield self._json.text(text[at:end])
            if role is not None:
                char = "" if role in (Role.JSON_INVALID, Role.TOO_DEEP) else text[end]
                yield from self._json.marker(Marker(char, role, JSON, JSON))
                end += 1
            at = end
        self._around.append(text[at:])

    def _rest(self, cut: bool) -> Found:
        if not self.name:
            raise malformed("The provider gave a call no function name.")
        if not self.custom:
            yield from self._read(self._pieces.rest(cut))
        elif not cut:
            yield from self._read('"}' if self.raw else '{"input": ""}')
        if self._json.whole:
            after = "".join(self._around)
            is_space = not after.strip(JSON_SPACE)
            if not (is_space or adds_nothing(after, "".join(self._read_so_far)[: -len(after)])):
                raise invalid_json()
            yield from self._json.close()
            yield after if is_space else ""
        elif cut or self._begun:
            raise BadCall(Code.CUT_CALL, "The output ended inside a call.")
        else:
            yield "{}"
