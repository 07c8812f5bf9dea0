"""The ID assigner: keeping, deduplicating and minting call ids."""

import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Collection

from msgspec.structs import replace

from unspool.events import CallAborted, CallEnd, CallStart, Code, Diagnostic, Frame

_WITH_ID = frozenset({CallStart, CallEnd, CallAborted})


def random_id() -> str:
    """An id that fits the length and the alphabet of both OpenAI's and Anthropic's services."""
    return "call_" + os.urandom(12).hex()


async def assign_ids(
    frames: AsyncIterable[Frame],
    *,
    new_id: Callable[[], str] = random_id,
    report_repeats: bool = True,
    taken: Collection[str] = (),
) -> AsyncIterator[Frame]:
    """Keep the model's own id, and make one where there is none or it repeats.

    `taken` has the ids in the conversation so far, which a client would take for those calls.
    A grammar cannot count, so under one a repeat is not worth reporting.
    """
    ids: dict[int | None, str] = {}
    used: set[str] = set()
    async for frame in frames:
        match frame:
            case [event] if type(event) not in _WITH_ID:
                yield frame
                continue
        out: Frame = []
        for event in frame:
            if type(event) is CallStart:
                if event.id in used and report_repeats:
                    message = "The model gave two calls one id; the later got a new one."
                    out.append(Diagnostic(Code.REPEATED_ID, message, event.id))
                if not event.id or event.id in used or event.id in taken:
                    event = replace(event, id=new_id())
                ids[event.index] = event.id
                used.add(event.id)
            elif type(event) is CallEnd or type(event) is CallAborted:
                event = replace(event, id=ids.get(event.index, ""))
            out.append(event)
        yield out
