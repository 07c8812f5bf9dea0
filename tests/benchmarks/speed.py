"""Times unspool's async path beside the parsers of vLLM and SGLang, in one process.

unspool's time includes building the pipeline and `collect`. The peers' times leave out building
their parsers. Each figure is the least CPU time of one stream: the parsers take turns, seven
streams at a time, so that a busy spell of the machine falls on them all.
"""

import argparse
import asyncio
import gc
import statistics
import time
import timeit
from functools import partial
from pathlib import Path

from chart import bar_chart
from peers import Sglang, Vllm, vllm_chunk_encoder
from workloads import Call, Parse, workloads

import unspool
from unspool.wire import ChatEncoder

REPEAT = 7
BUDGET_SECONDS = 5


async def source_of(deltas):
    for delta in deltas:
        yield delta


def pipeline_of(request):
    return unspool.pipeline_for(
        request.format, tools=request.tools, prompt=request.prompt_ids, tokenizer=request.tokenizer
    )


async def time_unspool(load):
    *steps, last = load.deltas()
    deltas = [*(unspool.TokenDelta(*step) for step in steps), unspool.TokenDelta(*last, "stop")]
    start = time.process_time()
    message = await unspool.collect(pipeline_of(load.request)(source_of(deltas)))
    seconds = time.process_time() - start
    calls = tuple(Call(call.name, call.arguments) for call in message.tool_calls)
    return seconds, Parse(message.reasoning, message.content, calls)


def time_peer(peer, load):
    parser, deltas = peer.open(), load.deltas()
    start = time.process_time()
    parse = peer.stream(parser, deltas)
    return time.process_time() - start, parse


async def measure(load, rounds):
    """Microseconds a token for unspool, vLLM and SGLang."""
    peers = [Vllm(load.request), Sglang(load.request)]
    gc.collect()
    gc.freeze()  # keeps the engines' large heaps out of collections
    runs = [[], [], []]
    for _ in range(rounds):
        runs[0] += [await time_unspool(load) for _ in range(REPEAT)]
        for peer, results in zip(peers, runs[1:], strict=True):
            for _ in range(REPEAT):
                if sum(seconds for seconds, _ in results) < BUDGET_SECONDS:
                    results.append(time_peer(peer, load))
    if not all(parse.matches(load.expected) for results in runs for _, parse in results):
        raise SystemExit(f"a parser misread {load.request.format} {load.shape}")
    return [min(seconds for seconds, _ in results) / len(load.pieces) * 1e6 for results in runs]


def least_microseconds(function, times=200):
    return (
        min(timeit.repeat(function, number=times, repeat=25, timer=time.process_time)) / times * 1e6
    )


async def report_the_rest(load):
    """Building a pipeline, encoding a chunk, and five stages that only forward."""
    request, peer, encoder = load.request, Vllm(load.request), ChatEncoder("m")
    building = [least_microseconds(f) for f in (partial(pipeline_of, request), peer.open)]
    frame = [unspool.ContentDelta(" word")]
    encoding = [
        least_microseconds(f)
        for f in (partial(encoder.feed_sse, frame), vllm_chunk_encoder(" word"))
    ]
    print("Building a pipeline: {:.1f} µs; vLLM's Kimi K2 parser: {:.0f} µs.".format(*building))
    print("Encoding a chat chunk: {:.2f} µs; vLLM's way: {:.1f} µs.".format(*encoding))

    async def forward(frames):
        async for frame in frames:
            yield frame

    frames, floors = [frame] * 2000, []
    for _ in range(REPEAT * 5):
        start = time.process_time()
        async for _ in forward(forward(forward(forward(forward(source_of(frames)))))):
            pass
        floors.append((time.process_time() - start) / len(frames) * 1e6)
    print(f"A source and five stages that only forward: {min(floors):.2f} µs a token.")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="write the ratios here, as an SVG")
    options = parser.parse_args()
    loads = workloads()
    Vllm(loads[0].request)  # imports the engine, which has things to say, before the table begins
    print("| Format | Shape | Tokens | unspool | vLLM | SGLang | Times the faster |")
    print("|---|---|--:|--:|--:|--:|--:|")
    ratios = {}
    for load in loads:
        ours, *theirs = await measure(load, options.rounds)
        ratios[f"{load.request.format} {load.shape}"] = ratio = min(theirs) / ours
        cells = [f"`{load.request.format}`", load.shape, len(load.pieces), f"{ours:.2f}"]
        cells += [f"{figure:.1f}" for figure in (*theirs, ratio)]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    least, mean = min(ratios.values()), statistics.geometric_mean(ratios.values())
    print(f"\nMicroseconds a token. Least ratio {least:.1f}, geometric mean {mean:.1f}.")
    await report_the_rest(loads[0])
    if options.chart:
        options.chart.write_text(bar_chart(ratios))


if __name__ == "__main__":
    asyncio.run(main())
