"""Keeps whole grammars, since an agent sends the same tools on every turn."""

import hashlib
import marshal
import pickle
from collections.abc import Callable, Sequence
from functools import cached_property
from sys import getsizeof
from typing import Any, Final
from uuid import uuid4

from unspool.grammars.gbnf import to_gbnf
from unspool.grammars.grammar_request import GrammarRequest
from unspool.requests.chat_request import Json
from unspool.salted_cache import SaltedCache, salted

_ENTRY_SIZE: Final = 50_000
"""An allowance for the format that an entry keeps alive."""
_tags: Final = SaltedCache[tuple[bytes, bytes, object]](64_000_000)
_gbnf: Final = SaltedCache[str](32_000_000)


class StructuralTag(dict[str, Any]):
    """A grammar: the JSON that xgrammar reads, which can also give itself as GBNF."""

    triggers: Sequence[str] = ()
    """Control tokens at the first of which it starts. Only llama-server can wait for one."""
    _salt: str | None = None
    _original: tuple[bytes, bytes] | None = None
    """If it is a copy of a kept grammar: a name for that one, and its pickle."""

    @cached_property
    def gbnf(self) -> str:
        with salted(self._salt):
            if self._original is None or pickle.loads(self._original[1]) != self:
                return to_gbnf(self)
            return _gbnf.once(self._original[0], lambda: to_gbnf(self), _size_of)


def kept(format: object, request: GrammarRequest, make: Callable[[], Json]) -> StructuralTag:
    """The caller's own copy of what `make` gives for a format and a request."""

    def pickled() -> tuple[bytes, bytes, object]:
        # Holding the format keeps its id from being used again.
        return uuid4().bytes, pickle.dumps(make()), format

    salt = request.request.cache_salt
    with salted(salt):
        key = id(format), _digest(request)
        name, data, _ = _tags.once(key, pickled, lambda entry: _size_of(entry[1]))
    tag = StructuralTag(pickle.loads(data))
    tag._salt, tag._original = salt, (name, data)
    return tag


def _digest(request: GrammarRequest) -> bytes:
    """All that shapes a grammar. Unlike `==`, this tells 1 from true, and heeds the keys' order."""
    rules = request.request
    demands = (
        (request.opening, request.after_reasoning, request.may_reason),
        (rules.functions, tuple(rules.tool_choice), rules.parallel_tool_calls),
        (rules.response_format, rules.response_schema),
    )
    # Later versions also record which objects are shared, which differs between equal requests.
    return hashlib.sha256(marshal.dumps(demands, 2)).digest()


def _size_of(text: str | bytes) -> int:
    return _ENTRY_SIZE + getsizeof(text)
