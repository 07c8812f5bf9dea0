"""Keeps one copy of reasoning that a provider sends both in a field and between tags."""

import re
from typing import Final

from unspool.events import Frame, ReasoningDelta, TokenDelta

_opener: Final = re.compile(r"\s*<((?:\w+:)?(?:think|thinking|thought|reasoning))>").match
_LONGEST_TAG: Final = 32


class Mirror:
    """Where both copies come in one chunk the field's goes, and else the content's."""

    def __init__(self) -> None:
        self.is_over = False
        """The content has no reasoning at its start, or that has ended."""
        self._in_step = False
        self._closer = ""
        self._tail = ""  # the end of the content, in which a tag may have begun
        self._told: list[str] = []  # what the field has given
        self._held = ""  # content that has so far repeated it
        self._may_repeat = True

    def passes(self, has_reasoning: bool, content: str) -> bool:
        """Whether such a chunk needs no `once`, which costs far more."""
        if self.is_over:
            return True
        if self._closer:  # once the content is known to be no copy, only its closing tag counts
            return not (has_reasoning or self._may_repeat or "<" in self._tail + content)
        return not content

    def note(self, reasoning: str) -> None:
        """Of the chunks that pass, it still needs the reasoning."""
        if not self.is_over:
            self._told.append(reasoning)

    def once(self, frame: Frame) -> Frame:
        field = "".join(event.text for event in frame if type(event) is ReasoningDelta)
        content = "".join(event.text or "" for event in frame if type(event) is TokenDelta)
        text, tag = self._tail + content, ""
        if not self._closer and (opener := _opener(text)):
            self._closer, tag = f"</{opener[1]}>", text[len(self._tail) : opener.end()]
        self._tail = text.lstrip()[-_LONGEST_TAG:]
        if not self._closer:
            self.is_over = len(text.lstrip()) > _LONGEST_TAG or self._tail[:1] not in "<"
            self._told.append(field)
            return frame
        self.is_over = self._closer in text
        inside = content[len(tag) :]
        if field.strip() and field.strip() in inside.partition(self._closer)[0]:
            self._in_step = True
        if self._in_step:
            frame = [event for event in frame if type(event) is not ReasoningDelta]
        else:
            self._told.append(field)
        if not (self._may_repeat and inside):
            return frame
        return _with_content(frame, tag + self._unrepeated(inside))

    def _unrepeated(self, inside: str) -> str:
        told, held = "".join(self._told).strip(), self._held + inside
        self._told = ["".join(self._told)]
        # If the stream ends here, nothing is lost: the field has told all that is held.
        if told and told.startswith(held.lstrip()) and not self.is_over:
            self._held = held
            return ""
        self._held, self._may_repeat = "", False
        return held.lstrip().removeprefix(told) if told and held.lstrip().startswith(told) else held


def _with_content(frame: Frame, content: str) -> Frame:
    """`frame`, with `content` in the place of its own."""
    places = [at for at, event in enumerate(frame) if type(event) is TokenDelta]
    own = "".join(event.text or "" for event in frame if type(event) is TokenDelta)
    if content == own:
        return frame
    others = [event for event in frame if type(event) is not TokenDelta]
    return [*others[: places[0]], *([TokenDelta(content)] if content else []), *others[places[0] :]]
