"""Text that the stages read in batches comes out as it does when they read every chunk."""

import random

import pytest

from support.providers import ASKED, DONE, LEAK, Body, chunk, chunks_of, joined, sse, through
from unspool import map_events
from unspool.formats.registry import all_formats

PROSE = [" one", " two", "to", "=", " ", ".", "\n", "\n\n", "`", "```", "<", "]", "{", '"', "é"]
LONG_CALL = LEAK.replace("Köln", "a long name " * 9)


def seen(body, **options):
    chunks = chunks_of(through(Body(*body), ASKED, **options))
    calls = [call["function"] for call in joined(chunks, "tool_calls")]
    texts = [joined(chunks, field) for field in ("content", "reasoning", "finish_reason")]
    return texts, calls, chunks[-1].get("error")


@pytest.mark.parametrize("format", all_formats(), ids=lambda format: format.name)
def test_batches_change_nothing(format):
    rng = random.Random(format.name)
    markers = [*sorted(format.table.tokens), *(format.reasoning_markers or ()), LONG_CALL]
    for _ in range(4):
        body = []
        for field in rng.choice([["content"], ["reasoning", "content"]]):
            words = (rng.choice(markers if rng.random() < 0.05 else PROSE) for _ in range(60))
            text = rng.choice(["", "", "<think>", "<thought>"]) + "".join(words)
            while text:
                size = rng.randint(1, 5)
                body.append(sse(chunk(**{field: text[:size]})))
                text = text[size:]
        body += sse(chunk("stop")), DONE
        each_chunk = seen(body, model=format, stages=[map_events(lambda event: event)])
        assert seen(body, model=format) == each_chunk
