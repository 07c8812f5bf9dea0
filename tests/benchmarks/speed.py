"""Times unspool beside other parsers, on text that the process has never parsed.

Each part runs in a process of its own, and prints a Markdown table of CPU microseconds a token.
docs/performance.md describes the method.
"""

import argparse
import asyncio
import multiprocessing
from pathlib import Path
from statistics import geometric_mean

from chart import bar_chart
from contenders import AsyncPath, Peer, Plugin, PushParser
from corpus import SHAPES
from library_peers import Harmony, Transformers
from overheads import report_overheads
from peers import Sglang, Vllm
from rounds import Race, measure
from speed_tables import grouped, remarks, table
from stand_ins import GptOss, StandIn
from workloads import FORMATS


def engines(formats):
    for model in map(StandIn, formats):
        peers = {"vLLM": Peer(Vllm(model.request)), "SGLang": Peer(Sglang(model.request))}
        yield Race(model, peers | {"unspool": AsyncPath(model.request)})


def push(formats):
    for model in map(StandIn, formats):
        yield Race(model, {"Push": PushParser(model.request), "Async": AsyncPath(model.request)})


def transformers(formats):
    for model in (StandIn(format) for format, _ in Transformers.MODEL_TYPES if format in formats):
        peer = Peer(Transformers(model.request))
        yield Race(model, {"transformers": peer, "Push": PushParser(model.request)})


def harmony(_formats):
    model = GptOss()
    yield Race(model, {"Harmony": Peer(Harmony(model.encoding)), "Push": PushParser(model.request)})


def plugin(formats):
    for model in map(StandIn, formats):
        yield Race(model, {"vLLM": Peer(Vllm(model.request)), "Plugin": Plugin(model.request)})


RACES = {  # what makes the races, the part's heading, and the heading of its ratios
    "engines": (engines, "Beside vLLM and SGLang", "Times the faster"),
    "push": (push, "The push parser beside the async path", "Push over async"),
    "transformers": (transformers, "The push parser beside transformers", "Times as fast"),
    "harmony": (harmony, "The push parser beside Harmony", "Times as fast"),
    "plugin": (plugin, "The vLLM plugin beside vLLM's own parsers", "Times as fast"),
}
PARTS = (*RACES, "overheads")


def report(part, options):
    if part == "overheads":
        print("### Fixed costs\n")
        asyncio.run(report_overheads())
        return
    make_races, heading, ratio_title = RACES[part]
    races = list(make_races(options.formats))
    print(f"### {heading}\n")
    if not races:
        print("The peer reads none of the chosen formats.\n")
        return
    results, misread = measure(races, options)
    print(
        table(results, ratio_title, options.each), remarks(results, misread), "", sep="\n\n", end=""
    )
    if options.chart and part == "engines":
        bars = grouped(results, lambda load: f"{load.shape}, {load.step} a step")
        ratios = {label: geometric_mean(r.ratio for r in group) for label, group in bars.items()}
        options.chart.write_text(bar_chart(ratios))


def main():
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    cli.add_argument("--rounds", type=int, default=7)
    cli.add_argument("--seconds", type=float, default=180, help="a part starts no round after this")
    cli.add_argument("--seed", type=int, default=0)
    cli.add_argument("--steps", type=int, nargs="+", default=[1, 4], help="tokens a step")
    cli.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    cli.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    cli.add_argument("--cold", action="store_true", help="do not show unspool the vocabulary first")
    cli.add_argument("--each", action="store_true", help="a row for each format and shape")
    cli.add_argument("--chart", type=Path, help="draw the ratios of the part `engines`, as an SVG")
    options = cli.parse_args()
    failed = []
    for part in options.parts:
        process = multiprocessing.get_context("spawn").Process(target=report, args=(part, options))
        process.start()
        process.join()
        if process.exitcode:
            failed.append(part)
    if failed:
        raise SystemExit(f"these parts failed, for the reasons above: {', '.join(failed)}")


if __name__ == "__main__":
    main()
