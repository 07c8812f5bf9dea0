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

from peers import Sglang, Vllm
from workloads import Call, Parse, workloads

import unspool

REPEAT = 7
BUDGET_SECONDS = 5


async def run_unspool(request, deltas):
    async def source():
        for delta in deltas:
            yield delta

    pipeline = unspool.pipeline_for(
        request.format, tools=request.tools, prompt=request.prompt_ids, tokenizer=request.tokenizer
    )
    return await unspool.collect(pipeline(source()))


async def time_unspool(load):
    *steps, last = load.deltas()
    deltas = [*(unspool.TokenDelta(*step) for step in steps), unspool.TokenDelta(*last, "stop")]
    start = time.process_time()
    message = await run_unspool(load.request, deltas)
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


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    loads = workloads()
    Vllm(loads[0].request)  # imports the engine, which has things to say, before the table begins
    print("| Format | Shape | Tokens | unspool | vLLM | SGLang | Times the faster |")
    print("|---|---|--:|--:|--:|--:|--:|")
    ratios = []
    for load in loads:
        ours, *theirs = await measure(load, options.rounds)
        ratios.append(min(theirs) / ours)
        cells = [f"`{load.request.format}`", load.shape, len(load.pieces), f"{ours:.2f}"]
        cells += [f"{figure:.1f}" for figure in (*theirs, ratios[-1])]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    print("\nMicroseconds a token.", end=" ")
    print(f"Least ratio {min(ratios):.1f}, geometric mean {statistics.geometric_mean(ratios):.1f}.")


if __name__ == "__main__":
    asyncio.run(main())
