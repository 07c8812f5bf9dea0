"""A stage that redacts a secret from the answer, even where deltas cut it in two."""

from functools import partial

import unspool
from unspool import ContentDelta, Finish


async def redact(frames, *, secret):
    held = ""
    async for frame in frames:
        out: unspool.Frame = []
        for event in frame:
            if isinstance(event, ContentDelta):
                *before, rest = (held + event.text).split(secret)
                # Hold back only an ending that may be the start of the secret.
                starts = range(max(len(rest) - len(secret), 0), len(rest) + 1)
                cut = next(at for at in starts if secret.startswith(rest[at:]))
                text, held = "[redacted]".join([*before, rest[:cut]]), rest[cut:]
                out += [ContentDelta(text)] if text else []
            elif isinstance(event, Finish) and held:
                out += [ContentDelta(held), event]
            else:
                out.append(event)
        yield out


pipeline = unspool.pipeline_for("kimi_k2", thinking=False) | partial(redact, secret="hunter2")

if __name__ == "__main__":
    with pipeline.parser() as parser:
        for delta in ["The password is hun", "ter2. Happy hunting."]:
            print(parser.feed(delta))
