"""List the formats that unspool knows."""

import argparse

from rich.console import Console
from rich.table import Table
from rich.text import Text

from unspool.formats import Format, all_formats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has none."""


def run(options: argparse.Namespace) -> int:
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
    return 0


def describe(format: Format) -> tuple[str, ...]:
    prompt = format.prompt and ("template" if format.prompt.needs_template else "built in")
    return (
        format.name,
        format.title,
        format.start.value,
        prompt or "no",
    )
