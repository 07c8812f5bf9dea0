"""Costs that do not depend on an output's text."""

import time
import timeit
from functools import partial

from contenders import pipeline_of, source_of
from peers import Vllm, vllm_chunk_encoder
from stand_ins import StandIn

import unspool
from unspool.wire import ChatEncoder


def least_microseconds(function, times=200):
    return (
        min(timeit.repeat(function, number=times, repeat=25, timer=time.process_time)) / times * 1e6
    )


async def report_overheads():
    """Building a pipeline, encoding a chunk, and five stages that only forward."""
    request = StandIn("kimi_k2").request
    peer, encoder = Vllm(request), ChatEncoder("m")
    building = [least_microseconds(f) for f in (partial(pipeline_of, request), peer.open)]
    frame = [unspool.ContentDelta(" word")]
    encoding = [
        least_microseconds(f)
        for f in (partial(encoder.feed_sse, frame), vllm_chunk_encoder(" word"))
    ]
    print("| Least CPU time | unspool | vLLM |\n|---|--:|--:|")
    print("| Building a pipeline, or a Kimi K2 parser | {:.0f} µs | {:.0f} µs |".format(*building))
    print("| Encoding a chunk of chat SSE | {:.2f} µs | {:.0f} µs |".format(*encoding))

    async def forward(frames):
        async for frame in frames:
            yield frame

    frames, floors = [frame] * 2000, []
    for _ in range(35):
        start = time.process_time()
        async for _ in forward(forward(forward(forward(forward(source_of(frames)))))):
            pass
        floors.append((time.process_time() - start) / len(frames) * 1e6)
    print(f"| A source and five stages that only forward | {min(floors):.2f} µs a token | |")
