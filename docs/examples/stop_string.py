"""A stage that ends the turn at a stop string in the answer, even where deltas cut it in two."""

from collections.abc import Iterator
from functools import partial

import unspool
from unspool import ContentDelta, Event, Stop
from unspool.stages import Holder, hold_text


class StopAt(Holder):
    def __init__(self, stop: str) -> None:
        self.stop = stop

    def release(self, final: bool) -> Iterator[str | Event]:
        text, found, _ = self.held.partition(self.stop)
        if found:
            yield from (text, Stop(stop=self.stop))
            return
        # Hold back only an ending that may be the start of the stop string.
        starts = range(max(len(text) - len(self.stop), 0), len(text) + 1)
        yield self.take(next(at for at in starts if self.stop.startswith(text[at:])))


def in_the_answer(delta: Event, *, stop: str) -> Holder | None:
    return StopAt(stop) if isinstance(delta, ContentDelta) else None


stop_at_user = partial(hold_text, holder_for=partial(in_the_answer, stop="\nUser:"))
pipeline = unspool.pipeline_for("kimi_k2") | stop_at_user

if __name__ == "__main__":
    with pipeline.parser() as parser:
        for delta in ["Hm.</think>Hello.\nUs", "er: Hi", " again"]:
            print(parser.feed(delta))
