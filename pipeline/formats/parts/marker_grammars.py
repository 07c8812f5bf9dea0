"""The grammar of a declared marker, with its framing required or optional."""

from unspool.formats.parts.markers import MarkerLike, Spelling, right_spellings
from unspool.grammars import tags
from unspool.requests.chat_request import Json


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
