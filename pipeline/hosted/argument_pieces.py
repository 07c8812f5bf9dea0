"""Finds a call's arguments in the pieces that a provider sent, which it may not mean to be joined.

Some send a placeholder first, and some all of the arguments so far in each piece. A piece that
looks so may still be an ordinary one, as in `{"a":` `{"a":1}` `}`. So it is held until the call
ends, and the pieces are simply joined wherever that gives an object.
"""

import json
import re
from contextlib import suppress
from typing import Any, Final

from unspool.stages.calls.json_text import JSON_SPACE
from unspool.stages.limits import DEFAULT_LIMITS

PLACEHOLDERS: Final = ("{}", "null")
_LONGEST_OPENING: Final = 256
_leading_placeholders: Final = re.compile(r"\A(?:[ \t\r\n]*(?:\{\}|null))+[ \t\r\n]*(?=\{)").sub
_space: Final = re.compile(r"[ \t\r\n]*").match
_decode: Final = json.JSONDecoder(strict=False).raw_decode


class ArgumentPieces:
    def __init__(self) -> None:
        self._opening = ""  # all that has come, while it may be a placeholder
        self._passed: list[str] = []
        self._size = 0
        self._held: list[str] = []
        self._restated = ""  # the arguments, if pieces replace what they begin with
        self._restatements, self._ends_restated = 0, False

    @property
    def is_blank(self) -> bool:
        """Whether nothing has come, or only a placeholder."""
        return not self._passed and self._opening.strip(JSON_SPACE) in ("", *PLACEHOLDERS)

    @property
    def may_be_whole(self) -> bool:
        """Whether what is held back would do, if the call ended here."""
        held = self._restated or self._opening
        return held.rstrip().endswith("}") and bool(objects_in(held))

    def restates(self, piece: str) -> bool:
        """Whether it begins with all that has come."""
        if self._held:
            return piece.startswith(self._restated)
        return 0 < self._size <= len(piece) and piece.startswith("".join(self._passed))

    def add(self, piece: str) -> str:
        """The text that is now certain."""
        if not self._passed:
            return self._begin(piece)
        self._ends_restated = self.restates(piece)
        if not (self._held or self._ends_restated):
            return self._pass(piece)
        self._restatements += self._ends_restated
        self._restated = piece if self._ends_restated else self._restated + piece
        if not self._held or self._size <= DEFAULT_LIMITS.call_chars:  # beyond, joining must fail
            self._held.append(piece)
            self._size += len(piece)
        return ""

    def rest(self, cut: bool) -> str:
        """What was held back. `cut` says that more pieces might have come."""
        if not self._passed:
            return "{}" if self._opening.strip(JSON_SPACE) == "null" else self._opening
        passed, held = "".join(self._passed), "".join(self._held)
        # After a cut, one such piece may be a nested object whose parent never closed.
        is_shown = self._restatements > 1 or (not cut and objects_in(self._restated))
        if self._ends_restated and is_shown and not objects_in(passed + held):
            return self._restated[len(passed) :]
        return held

    def _begin(self, piece: str) -> str:
        if self._opening == "{" and piece.startswith('{"'):
            self._opening = ""
            return self._pass("{") + self.add(piece)
        text = _leading_placeholders("", self._opening + piece)
        begun = text.strip(JSON_SPACE)
        if len(text) < _LONGEST_OPENING and any(
            placeholder.startswith(begun) for placeholder in PLACEHOLDERS
        ):
            self._opening = text
            return ""
        self._opening = ""
        return self._pass(text)

    def _pass(self, text: str) -> str:
        self._passed.append(text)
        self._size += len(text)
        return text


def objects_in(text: str) -> list[dict[str, Any]]:
    """The JSON objects that `text` is a row of; none if it holds anything else."""
    objects, at = [], 0
    with suppress(ValueError, RecursionError):
        while (at := _space(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = _decode(text, at)
            if not isinstance(value, dict):
                return []
            objects.append(value)
        return objects
    return []


def adds_nothing(later: str, arguments: str) -> bool:
    """Whether what came after whole arguments is only space, `{}`, or the same again."""
    if later.strip(JSON_SPACE) in ("", "null", arguments.strip(JSON_SPACE)):
        return True
    objects, known = objects_in(later), [{}, *objects_in(arguments)]
    # Compared as text, since Python takes `true` for 1.
    spelled = {json.dumps(one, sort_keys=True) for one in known}
    return bool(objects) and all(json.dumps(one, sort_keys=True) in spelled for one in objects)
