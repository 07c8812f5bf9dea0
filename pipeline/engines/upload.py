"""A large request is encoded as it is sent.

So it does not hold up the event loop, and choices share their images and ids without copies.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Final, NamedTuple

from anyio.lowlevel import checkpoint

from unspool.requests.chat_request import Json, to_json

_SLICE: Final = 2**16
"""Characters or ids."""


class Upload(NamedTuple):
    size: int
    content: Callable[[], bytes | AsyncIterator[bytes]]
    """Gives the JSON, anew for each time that it is sent."""


async def upload_of(body: Json) -> Upload:
    start = bytearray()
    for piece in _pieces(body):
        start += piece
        if len(start) > _SLICE:
            size = sum([len(piece) async for piece in _in_turns(body)])
            return Upload(size, lambda: _in_turns(body))
    return Upload(len(start), lambda: bytes(start))


async def _in_turns(body: Json) -> AsyncIterator[bytes]:
    for piece in _pieces(body):
        yield piece
        if len(piece) >= _SLICE:
            await checkpoint()


def _pieces(value: object, depth: int = 3) -> Iterator[bytes]:
    """No image lies deeper than `depth`."""
    if isinstance(value, str | list) and len(value) > _SLICE:
        ends, comma = to_json(value[:0]), b"," * isinstance(value, list)
        for at in range(0, len(value), _SLICE):
            yield (comma if at else ends[:1]) + to_json(value[at : at + _SLICE])[1:-1]
        yield ends[1:]
    elif depth and value and isinstance(value, dict):
        for i, (key, member) in enumerate(value.items()):
            yield (b"," if i else b"{") + to_json(str(key)) + b":"
            yield from _pieces(member, depth - 1)
        yield b"}"
    elif depth and value and isinstance(value, list) and not isinstance(value[0], int):
        for i, item in enumerate(value):
            yield b"," if i else b"["
            yield from _pieces(item, depth - 1)
        yield b"]"
    else:
        yield to_json(value)
