"""List the formats that unspool knows, or show the one that a model gets."""

import argparse

from rich.console import Console
from rich.table import Table
from rich.text import Text

from unspool.cli.terminal import inert
from unspool.events import Message, ToolCall, UsageError
from unspool.formats import Format, all_formats
from unspool.formats.choice import Choice, choose_format

_SAMPLE_CALL = ToolCall("", "get_weather", '{"city": "Paris", "days": 3}')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", metavar="M", help="show the format of this model id or folder, and why")
    add("--template", metavar="F", help="the model's Jinja chat template")
    add("--tokenizer", metavar="DIR", help="a tokenizer's folder or hub id")
    add("--json", action="store_true", help="print the format's declaration, to pin and edit")


def run(options: argparse.Namespace) -> int:
    if not (options.model or options.template or options.tokenizer):
        if options.json:
            raise UsageError("--json prints one model's format: give --model")
        _list()
        return 0
    choice = choose_format(options.model or "", options.tokenizer or None, options.template)
    print(choice.format.to_json() if options.json else inert(_explain(choice)))
    return 0


def _explain(choice: Choice) -> str:
    format = choice.format
    reasoning = "Need the weather." if format.reasoning_markers else ""
    sample = Message(reasoning, "Checking.", [_SAMPLE_CALL] if format.calls else [])
    if format.dialects is not None:
        format = format.in_dialect(format.dialects.default)
    lines = [
        f"format:               {format.name}" + (f" ({format.title})" if format.title else ""),
        f"why:                  {choice.why}",
        f"starts in reasoning:  {format.start.value}",
        f"stops at:             {' '.join(format.table.end_tokens) or 'no marker'}",
        "a turn, with thinking on:",
        "",
        format.write(sample, thinking=True),
    ]
    return "\n".join(lines)


def _list() -> None:
    table = Table(box=None, pad_edge=False)
    table.add_column("format", no_wrap=True, style="bold")
    table.add_column("models")
    table.add_column("starts in reasoning")
    table.add_column("prompt")
    for format in all_formats():
        table.add_row(*map(Text, describe(format)))
    console = Console()
    console.width = console.width if console.is_terminal else 200  # a pipe wants whole lines
    console.print(table)


def describe(format: Format) -> tuple[str, ...]:
    prompt = format.prompt and ("template" if format.prompt.needs_template else "built in")
    return (
        format.name,
        format.title,
        format.start.value,
        prompt or "no",
    )
