"""How unspool's own costs grow, with no peer: time and memory by length, and on looping output."""

import argparse
import asyncio
import gc
import json
import random
import resource
import statistics
import sys
import time
import tracemalloc
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from request_costs import request_growth
from workloads import code_of, prose_of

import unspool
from support.loops import loops_of, places
from support.strategies import SAMPLE_TOOLS
from support.streams import with_text
from support.vocabularies import stand_in
from unspool import Message, TokenDelta, ToolCall

MEMORY_CAP = 2 * 2**30


async def seconds_for(pipeline, deltas):
    async def source():
        for delta in deltas:
            yield delta

    start = time.process_time()
    await unspool.collect(pipeline(source()))
    return time.process_time() - start


async def growth(pipeline, short, long, rounds):
    """The cost of a token in `long` over that in `short`, which is run as many times as fit."""
    ratios, times = [], len(long) // len(short)
    for _ in range(rounds):
        base = sum([await seconds_for(pipeline, short) for _ in range(times)]) / times / len(short)
        ratios.append(await seconds_for(pipeline, long) / len(long) / base)
    return statistics.median(ratios)


def long_output(format, shape, tokens):
    """Deltas whose long part has `tokens` tokens."""
    tokenizer, rng = stand_in(format), random.Random(0)
    text = "".join((code_of if shape == "argument" else prose_of)(rng) for _ in range(tokens // 10))
    text = tokenizer.decode(tokenizer.encode(text)[:tokens]).strip()
    message = (
        Message(reasoning=text) if "reasoning" in format.table.modes else Message(content=text)
    )
    if shape == "argument":
        message = Message(tool_calls=[ToolCall("", "f", json.dumps({"s": text}))])
    return list(with_text(tokenizer, [[i] for i in tokenizer.encode(format.write(message, True))]))


async def by_length(formats):
    rows = []
    for format in formats:
        pipeline = unspool.pipeline_for(
            format, tools=SAMPLE_TOOLS, thinking=True, tokenizer=stand_in(format)
        )
        for shape in ("argument", "reasoning"):
            short, long = (long_output(format, shape, tokens) for tokens in (4000, 40_000))
            await seconds_for(pipeline, long)
            rows.append((await growth(pipeline, short, long, 5), format.name, shape))
    ratio, name, shape = max(rows)
    median = statistics.median(row[0] for row in rows)
    print(
        "Cost a token at 40,000 tokens over that at 4,000: "
        f"median {median:.2f}, most {ratio:.2f} ({name}, {shape})"
    )


async def looping(formats):
    """Every loop in every place for 400 steps; the dearest of each format for 4,000 and 40,000."""
    rows = []
    for format in formats:
        pipeline = unspool.pipeline_for(format, tools=SAMPLE_TOOLS, thinking=True)
        runs = {
            f"{format.name}, {name!a} in {place}": (TokenDelta(head), TokenDelta(unit))
            for place, head in places(format).items()
            for name, unit in loops_of(format).items()
        }
        costs = [(await seconds_for(pipeline, [a] + [b] * 400), k) for k, (a, b) in runs.items()]
        for _, label in sorted(costs)[-1:]:
            deltas = [runs[label][0]] + [runs[label][1]] * 40_000
            ratio = await growth(pipeline, deltas[:4000], deltas, 3)
            tracemalloc.start()
            await seconds_for(pipeline, deltas)
            peak = tracemalloc.get_traced_memory()[1] / len(deltas)
            tracemalloc.stop()
            cost = await seconds_for(pipeline, deltas) / len(deltas) * 1e6
            rows.append((cost, ratio, peak, label))
    for title, column, unit in (
        ("Dearest", 0, "µs a step"),
        ("Most growth", 1, "times"),
        ("Most memory", 2, "bytes a step"),
    ):
        row = max(rows, key=lambda row: row[column])
        print(f"Looping output. {title}: {row[column]:.2f} {unit} ({row[3]})")


async def open_streams(count=1000):
    tokenizer = stand_in("kimi_k3")

    async def source():
        for delta in with_text(tokenizer, [[i] for i in tokenizer.encode("Let me think.")]):
            yield delta

    async def opened():
        stream = unspool.pipeline_for("kimi_k3", tokenizer=tokenizer)(source())
        await anext(stream)
        return stream

    await (await opened()).aclose()
    tracemalloc.start()
    streams = [await opened() for _ in range(count)]
    print(
        f"Memory for an open stream and its pipeline: "
        f"{tracemalloc.get_traced_memory()[0] / count / 1024:.1f} KiB"
    )
    tracemalloc.stop()
    for stream in streams:
        await stream.aclose()


async def whole_text():
    for name in ("kimi_k2", "kimi_k3", "hy_v3"):
        format = unspool.formats.format_for(name)
        pipeline = unspool.pipeline_for(format, tools=SAMPLE_TOOLS, thinking=True)
        text = "".join(delta.text for delta in long_output(format, "argument", 40_000))
        seconds = min([await seconds_for(pipeline, [text]) for _ in range(15)])
        print(
            f"Whole text, {name}, a call of {len(text):,} characters: "
            f"{len(text) / seconds / 1e6:.0f} million a second"
        )


async def requests():
    rows = list(request_growth())
    for title, column in (("time", 0), ("memory", 1)):
        row, median = max(rows, key=lambda r: r[column]), statistics.median(r[column] for r in rows)
        print(
            f"Preparing ten times the request, {title} for each part over the usual: "
            f"median {median:.2f}, most {row[column]:.2f} ({row[2]})"
        )


async def main():
    by_format = (by_length, looping)
    parts = {
        part.__name__: part for part in (by_length, open_streams, whole_text, looping, requests)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--formats", nargs="+", type=unspool.formats.format_for)
    options = parser.parse_args()
    only, formats = options.only, options.formats or unspool.formats.all_formats()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    gc.freeze()
    for part in [parts[only]] if only else parts.values():
        await (part(formats) if part in by_format else part())


if __name__ == "__main__":
    asyncio.run(main())
