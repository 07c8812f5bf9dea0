"""Strings that know which of their characters a template wrote itself.

They are equal to ordinary strings, so a template sees all text as it is. An ordinary string counts
as the caller's. So an operation that is not followed here can never give the caller a token.
"""

import re
import secrets
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from operator import itemgetter
from typing import Any, Final

from unspool.prompts.prompt import Segment

Span = tuple[int, int]

_SAME_PLACES: Final = {"upper", "lower", "title", "capitalize", "swapcase", "string", "safe"}
_ONE_PART: Final = {"trim", "strip", "lstrip", "rstrip", "removesuffix"}
_MANY_PARTS: Final = {"split", "rsplit", "splitlines", "partition", "rpartition"}
_is_an_escape = re.compile(r"""&#?\w+;|[\w\s\\"']*""").fullmatch
_WORD: Final = re.compile(r"""[^\s"'\\]+""")


class Traced(str):
    _own: Sequence[Span] = ()
    """In order, and never adjacent. The underscore hides it from templates."""

    def __str__(self) -> str:
        return self  # Jinja calls `str` on all that it writes

    def __getitem__(self, key: Any) -> str:
        part = super().__getitem__(key)
        places = range(len(self))[key]
        if isinstance(places, int):
            return _located(part, self, places)
        return _located(part, self, places.start) if places.step == 1 else part


def spans_of(text: object) -> Sequence[Span]:
    return text._own if isinstance(text, Traced) else ()


def with_spans(text: str, spans: Sequence[Span]) -> str:
    if not spans:
        return text
    traced = _traced_kind(type(text))(text)
    traced._own = spans
    return traced


def own(text: str) -> str:
    """`text`, as the template's own."""
    return with_spans(text, [(0, len(text))]) if text else text


def concatenated(parts: Iterable[str]) -> str:
    texts, spans, offset = list(parts), list[Span](), 0
    for text in texts:
        if more := spans_of(text):
            shifted = [(start + offset, end + offset) for start, end in more] if offset else more
            if spans and spans[-1][1] == shifted[0][0]:
                spans[-1] = (spans[-1][0], shifted[0][1])
                shifted = shifted[1:]
            spans += shifted
        offset += len(text)
    return with_spans("".join(texts), spans)


def segments_of(text: str) -> Iterator[Segment]:
    plain, pos = str.__str__(text), 0
    for start, end in spans_of(text):
        if pos < start:
            yield Segment(plain[pos:start], False)
        yield Segment(plain[start:end], True)
        pos = end
    if pos < len(plain):
        yield Segment(plain[pos:], False)


def follow(name: str, operation: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Run a string method or a filter called `name`, and trace its result to its arguments."""
    result, subject = operation(*args, **options), args[0]
    if name in _MANY_PARTS and spans_of(subject):
        separator = (args[1] if args[1:] else options.get("sep")) if name.endswith("split") else ""
        return type(result)(_parts(result, subject, len(separator or "")))
    if not isinstance(result, str) or spans_of(result) or name in _MANY_PARTS:
        return result
    if isinstance(subject, str):
        if name in _ONE_PART:
            return _located(result, subject, subject.find(result))
        if name == "removeprefix":
            return _located(result, subject, len(subject) - len(result))
        if name in _SAME_PLACES and len(result) == len(subject):
            return _like(result, subject)
        if name == "replace" and not options and args[1] and isinstance(args[2], str):
            traced = _replaced(subject, *args[1:])
            return _like(result, traced) if traced == result else result
    if _has_own([args, options]):
        for hide_own in (False, True):
            with suppress(Exception):  # the operation may reject the stand-in characters
                if (traced := _by_stand_ins(operation, args, options, hide_own)) == result:
                    return _like(result, traced)
    return result


def _like(result: str, traced: str) -> str:
    return with_spans(result, spans_of(traced))


@cache
def _traced_kind(kind: type[str]) -> type[Traced]:
    """A result of the filter `safe` keeps its class, which escapes what is added to it."""
    if issubclass(kind, Traced):
        return kind
    return Traced if kind is str else type(kind.__name__, (Traced, kind), {})


def _located(part: str, whole: str, start: int) -> str:
    spans, end, inside = spans_of(whole), start + len(part), list[Span]()
    for index in range(bisect_right(spans, start, key=itemgetter(1)), len(spans)):
        first, last = spans[index]
        if first >= end or not part:
            break
        inside.append((max(first, start) - start, min(last, end) - start))
    return with_spans(part, inside)


def _parts(parts: Iterable[str], whole: str, gap: int) -> Iterator[str]:
    pos = 0
    for part in parts:
        pos = whole.find(part, pos)
        yield _located(part, whole, pos)
        pos += len(part) + gap


def _replaced(text: str, old: Any, new: str, count: int | None = None) -> str:
    if not spans_of(text) and (not spans_of(new) or _is_an_escape(new)):
        return text  # the caller's text, escaped, is the caller's still
    old = str(old)
    parts = _parts(text.split(old, -1 if count is None else count), text, len(old))
    return concatenated([piece for part in parts for piece in (new, part)][1:])


def _has_own(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_own, value.items()))
    return any(map(_has_own, value)) if isinstance(value, list | tuple) else bool(spans_of(value))


def _by_stand_ins(
    operation: Callable[..., Any], args: Sequence[Any], options: dict[str, Any], hide_own: bool
) -> str:
    """Run an operation with numbers in place of one side's text, and put that text back.

    All else in the result is the other side's. Hiding the caller's text suits operations that
    only place it, as `format` does. Hiding the template's words suits those that change the
    caller's text, as `indent` and `tojson` do.
    """
    prefix, hidden = str(10**20 + secrets.randbelow(10**20)), list[str]()

    def stand_in(text: str) -> str:
        hidden.append(text)
        return f"{prefix}{len(hidden) - 1:09}"

    def hide_in(text: str, is_own: bool) -> str:
        if is_own != hide_own:
            return text
        return _WORD.sub(lambda word: stand_in(own(word[0])), text) if is_own else stand_in(text)

    def hide(value: Any) -> Any:
        if isinstance(value, str):
            return "".join(hide_in(*segment) for segment in segments_of(value))
        if isinstance(value, dict):
            return {hide(key): hide(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return (tuple if isinstance(value, tuple) else list)(map(hide, value))
        if hide_own or value is None or isinstance(value, int | float):
            return value
        raise TypeError("it may hold text of the caller's that cannot be hidden")

    shown = operation(*hide(args), **{key: hide(item) for key, item in options.items()})
    parts = re.split(rf"{prefix}(\d{{9}})", str.__str__(shown))
    return concatenated(
        hidden[int(part)] if i % 2 else part if hide_own else own(part)
        for i, part in enumerate(parts)
    )
