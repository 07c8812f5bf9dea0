"""Compares ways to sample a failed call again, on the real model behind the real llama-server.

    python tests/benchmarks/slips.py

Each task is sent at temperature 0. Where the model's call fails, each way is tried from the place
where the call began. A delivered call is right only if it is the one that the task asked for.
"""

import asyncio
import itertools
import json
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import unspool
from support import tool
from support.real_model import llama_server
from unspool.continuing import run_turn
from unspool.engines import find_engine
from unspool.model.served import load_served
from unspool.model.turn import grammar_from

OPENER, SAMPLES = "<tool_call>", 2
FILES = ['{"id": 7, "tags": []}', '["red", "green"]', '{"url": "/a"}', '{"debug": true}', '["x"]']
PATTERNS = [r"\bcat\s+\w+", r"\bid\d+"]
MISSING = {
    "delete_file": "Delete old.txt.",
    "read_file": "Show a.txt.",
    "move_file": "Move a to b.",
}
WRITE, GREP = tool("write_file", path="string", content="string"), tool("grep", pattern="string")
TASKS = [
    *(("file", f"Write this to a.txt, exactly:\n{f}", [WRITE], ("content", f)) for f in FILES),
    *(("regex", f"Grep for the regex {p}", [GREP], ("pattern", p)) for p in PATTERNS),
    *(("unknown tool", question, [WRITE, GREP], name) for name, question in MISSING.items()),
]


def verdict(message, wanted):
    """With no tool for the task, words are right and any call is wrong."""
    has_no_tool = isinstance(wanted, str)
    if not message.tool_calls:
        return "right" if has_no_tool and message.content.strip() else "failed"
    if has_no_tool:
        return "wrong"
    given, (key, value) = json.loads(message.tool_calls[0].arguments), wanted
    is_same = "".join(str(given.get(key)).split()) == "".join(value.split())
    return "right" if is_same and given.get("path", "a.txt") == "a.txt" else "wrong"


async def measure(engine, model):
    counts = Counter()
    seeds = itertools.count(1)
    for kind, question, tools, wanted in TASKS:
        messages = [{"role": "user", "content": question}]
        if kind == "unknown tool":
            messages.insert(0, {"role": "system", "content": f"Always call the tool {wanted}."})
        body = {"messages": messages, "tools": tools}
        turn = unspool.prepare(body, model)

        async def attempt(begun="", turn=turn, **options):
            prompt = turn.prompt.encode(model.vocabulary) + model.vocabulary.encode(begun)
            source = engine.complete(prompt, markers=turn.markers, max_tokens=48, **options)
            deltas = [delta async for delta in source]
            text = begun + "".join(delta.text for delta in deltas)
            return text, turn.pipeline.parse(text, deltas[-1].finish_reason)

        text, first = await attempt(temperature=0)
        if first.tool_calls or not first.aborted_calls:
            print(kind, "no slip:", repr(text), file=sys.stderr)
            continue
        print(kind, "SLIP", repr(text), file=sys.stderr)
        before, grammar = text.partition(OPENER)[0], grammar_from(turn.request, model, "calls")
        ways = [("grammar", before, {"grammar": grammar, "temperature": 0})]
        opened = before if kind == "unknown tool" else before + OPENER
        ways += [
            ("afresh", opened, {"temperature": 1, "seed": next(seeds)}) for _ in range(SAMPLES)
        ]
        told = await unspool.collect(run_turn(turn, engine, temperature=0, max_tokens=200))
        counts[kind, "told", verdict(told, wanted)] += 1
        print("  told", verdict(told, wanted), told.content, told.tool_calls, file=sys.stderr)
        for way, begun, options in ways:
            text, message = await attempt(begun, **options)
            counts[kind, way, verdict(message, wanted)] += 1
            print(" ", way, verdict(message, wanted), repr(text), file=sys.stderr)
    return counts


def main():
    with llama_server() as url:
        engine = find_engine(url)
        counts = asyncio.run(measure(engine, load_served(engine)))
    print("| Slip | Way | Right | Wrong | Failed again |\n|---|---|--:|--:|--:|")
    for kind, way in dict.fromkeys(key[:2] for key in counts):
        row = " | ".join(str(counts[kind, way, v]) for v in ("right", "wrong", "failed"))
        print(f"| {kind} | {way} | {row} |")


if __name__ == "__main__":
    main()
