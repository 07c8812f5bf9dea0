"""A stage that ends the turn at a stop string in the answer, even where deltas cut it in two."""

from collections.abc import AsyncIterable, AsyncIterator
from functools import partial

import unspool
from unspool import ContentDelta, Finish, Frame, Stop


async def stop_at(frames: AsyncIterable[Frame], *, stop: str) -> AsyncIterator[Frame]:
    held = ""
    async for frame in frames:
        out: Frame = []
        for event in frame:
            if isinstance(event, ContentDelta):
                text, found, _ = (held + event.text).partition(stop)
                # Hold back only an ending that may be the start of the stop string.
                starts = range(max(len(text) - len(stop), 0), len(text) + 1)
                cut = len(text) if found else next(i for i in starts if stop.startswith(text[i:]))
                text, held = text[:cut], text[cut:]
                out += [ContentDelta(text)] if text else []
                if found:
                    yield [*out, Stop(stop=stop)]
                    return
            elif isinstance(event, Finish) and held:
                out += [ContentDelta(held), event]
            else:
                out.append(event)
        yield out


pipeline = unspool.pipeline_for("kimi_k2") | partial(stop_at, stop="\nUser:")

if __name__ == "__main__":
    with pipeline.parser() as parser:
        for delta in ["Hm.</think>Hello.\nUs", "er: Hi", " again"]:
            print(parser.feed(delta))
