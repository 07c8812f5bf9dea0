"""How a marker is declared, and the lexer's terminal and the grammar that are made of that."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any, Final, Literal, TypeAlias

import regex

from unspool.events import UsageError
from unspool.grammars import tags
from unspool.part import Part
from unspool.requests.chat_request import Json
from unspool.stages.lexing.terminals import SPACE, Terminal, next_is

_CONDITIONS: Final = {
    "always": None,
    "unless_mentioned": r"(?![`,.)]| [a-z]{1,32}+[ ,.])",
    "at_the_end": next_is(),
}
_escapes_and_classes = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]])*\]", re.DOTALL).sub
_unbounded = re.compile(r"\*|(?<![?}])\+|\{[0-9]*,\}").search


@dataclass(frozen=True)
class Spelling(Part):
    """A marker that is more than its text. docs/custom-formats.md describes the fields."""

    text: str
    _: KW_ONLY
    before: str = ""
    after: str = ""
    """The framing that the template puts around it, which is dropped where it is present."""
    tokens: Sequence[str] | None = None
    """The parts of it that are control tokens; None for all of it."""
    variants: "Sequence[str | Spelling]" = ()
    """Other right spellings, such as another version's. A grammar allows them."""
    tolerated: "Sequence[str | Spelling]" = ()
    """Other spellings that only the parser accepts."""
    pattern: str | None = None
    """A regular expression that the parser matches in place of `text`."""
    damaged: str | None = None
    """A regular expression for spellings that the parser accepts with a diagnostic."""
    followed_by: str | None = None
    """A regular expression for what must come next."""
    counts: Literal["always", "unless_mentioned", "at_the_end"] = "always"
    """Not where a sentence plainly goes on after it; or only at the end of the output."""

    def _faults(self) -> Iterator[str]:
        if not (self.text or self.pattern or self.followed_by):
            yield "a marker must have some text"
        if "" in (*(self.tokens or ()), *self.variants, *self.tolerated):
            yield "a token or a spelling must not be empty"
        for pattern in filter(None, (self.pattern, self.damaged, self.followed_by)):
            if _unbounded(_escapes_and_classes("x", pattern)):
                yield f"{pattern!r} must be bounded in length: write {{0,64}} for * and +"
            try:
                re.compile(pattern)
            except re.error as error:
                yield f"{pattern!r} is no regular expression: {error}"
        # Only a marker with no text stands for a place. Any other would be found there for ever.
        for pattern in filter(None, (self.text and self.pattern, self.damaged)):
            if _parser.parse(pattern).getwidth()[0] == 0:
                yield f"{pattern!r} must not match empty text"
        if self.text and lacks_text(*self.variants, *self.tolerated):
            yield "a spelling of a marker that has text must not be empty"


MarkerLike: TypeAlias = str | Spelling


def marker(
    text: MarkerLike, *, before: str = "", after: str = "", token: bool = True, **fields: Any
) -> Spelling:
    """A marker, with the framing that the format's template puts around it.

    With `token=False` it is plain text to the model, so it is never reported as misplaced.
    `fields` are the other fields of a `Spelling`.
    """
    if isinstance(text, Spelling):
        changes = {"before": before or text.before, "after": after or text.after, **fields}
        return text.replace(**changes) if before or after or fields else text
    if not isinstance(text, str) or not (text or fields):
        raise UsageError(f"a marker must be a non-empty string, not {text!r}")
    fields.setdefault("tokens", None if token else ())
    return Spelling(text, before=before, after=after, **fields)


def either(usual: MarkerLike, *others: MarkerLike) -> Spelling:
    """A marker that models also spell in other ways."""
    return marker(usual, tolerated=(*marker(usual).tolerated, *others))


def text_of(spelling: MarkerLike | None) -> str:
    """The canonical spelling, framing included."""
    if isinstance(spelling, Spelling):
        return spelling.before + spelling.text + spelling.after
    return spelling or ""


def lacks_text(*spellings: MarkerLike | None) -> bool:
    """Whether any of these can match nothing at all, which would stop the lexer in its tracks."""
    return any((s.text if isinstance(s, Spelling) else s) == "" for s in spellings)


@lru_cache(maxsize=4096)
def terminal_of(spelling: MarkerLike) -> Terminal:
    spelling = marker(spelling)
    text, before, after = spelling.text, spelling.before, spelling.after
    own = ((text,) if text else ()) if spelling.tokens is None else tuple(spelling.tokens)
    others = [terminal_of(other) for other in (*spelling.variants, *spelling.tolerated)]
    core = spelling.pattern or re.escape(text)
    starts = _starts_of(core, text) if spelling.pattern else text[:1]
    if spelling.damaged:
        starts += _starts_of(spelling.damaged, text)
    if not text and spelling.followed_by:
        starts = _starts_of(f"(?:{core})(?:{spelling.followed_by})", "")
    choices = [(text, core), *((other.text, other.pattern) for other in others)]
    # A marker that counts only at the end of the output may stand freely in the text before it.
    telltales = () if spelling.counts == "at_the_end" else own or ((text,) if text else ())
    terminal = Terminal(
        text=before + text + after,
        pattern="|".join(pattern for _, pattern in sorted(choices, key=lambda c: -len(c[0]))),
        starts=before[:1] + starts + "".join(other.starts for other in others),
        tokens=(*own, *(token for other in others for token in other.tokens)),
        damaged="|".join(filter(None, (spelling.damaged, *_with_doubled_bars(spelling)))) or None,
        telltales=(*telltales, *(telltale for other in others for telltale in other.telltales)),
    ).between(_framing(before), _framing(after))
    for ahead in filter(None, (spelling.followed_by, _CONDITIONS[spelling.counts])):
        terminal = terminal.followed_by(ahead)
    return terminal


def _with_doubled_bars(spelling: Spelling) -> Iterator[str]:
    """Where a control token such as `|X|` is part of a marker: patterns with its bars repeated."""
    for form in (spelling, *map(marker, spelling.variants)):
        for token in () if form.pattern else form.tokens or ():
            head, found, tail = map(re.escape, form.text.partition(token))
            if head and tail and token[0] == token[-1] and not token[0].isalnum():
                bar = re.escape(token[0])
                yield f"{head}(?:{bar}{found}{bar}?|{found}{bar}){tail}"


def with_damage(spelling: MarkerLike) -> Spelling:
    """A marker that is also read, with a diagnostic, where it lacks its last bracket."""
    spelling = marker(spelling)
    forms = [spelling, *map(marker, spelling.variants)]
    patterns = [form.pattern or re.escape(form.text) for form in forms]
    if spelling.damaged or len(spelling.text) < 4 or not all(p.endswith(">") for p in patterns):
        return spelling
    return spelling.replace(damaged=f"(?:{'|'.join(p[:-1] for p in patterns)})(?=[\\s<])")


def opener_of(spelling: MarkerLike, call: str) -> Terminal:
    """A marker that leads from text into calls. Damaged, it counts only before `call`."""
    whole, damaged = terminal_of(spelling), terminal_of(with_damage(spelling))
    if marker(spelling).damaged or not damaged.damaged:
        return whole
    return replace(whole, damaged=damaged.followed_by(SPACE + call).damaged)


def as_attribute(opener: Terminal) -> Terminal | None:
    """For a tag that opens as `<function=` does, the spelling `<function name=`."""
    if not re.fullmatch(r"<[\w:-]+=", text := opener.text.strip()):
        return None
    return Terminal("", re.escape(text[:-1]) + " name=", "<")


def _framing(text: str) -> str:
    if len(set(text)) == 1:
        return f"{re.escape(text[0])}{{0,{len(text)}}}"
    return f"(?:{re.escape(text)})?" if text else ""


def _starts_of(pattern: str, text: str) -> str:
    """The characters with which a match can begin: of ASCII, and of those that are spelled out."""
    match = regex.compile(pattern).match
    candidates = {*map(chr, range(128)), *pattern, *text}
    return "".join(sorted(char for char in candidates if match(char, partial=True)))


def right_spellings(spelling: MarkerLike | None) -> list[str]:
    """The canonical spelling and its variants, framing included."""
    if not isinstance(spelling, Spelling):
        return [spelling or ""]
    texts = (spelling.text, *map(text_of, spelling.variants))
    return [spelling.before + text + spelling.after for text in texts]


def exactly(spelling: MarkerLike | None) -> Json:
    """The grammar of a marker with its framing."""
    return tags.any_of(map(tags.const, right_spellings(spelling)))


def loosely(spelling: MarkerLike | None) -> Json:
    """The same with its framing optional, since templates leave that out in some places."""
    if not isinstance(spelling, Spelling):
        return exactly(spelling)
    core = exactly(spelling.replace(before="", after="")) if spelling.text else None
    return tags.sequence(optional_framing(spelling.before), core, optional_framing(spelling.after))


def optional_framing(text: str) -> Json | None:
    """The grammar of framing, or of as little of it as the parser also drops."""
    if not text:
        return None
    lengths = range(1, len(text) + 1) if len(set(text)) == 1 else [len(text)]
    return tags.optional(tags.any_of(tags.const(text[:length]) for length in lengths))
