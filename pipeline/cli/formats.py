"""List the formats that unspool knows."""

import argparse

from rich.console import Console
from rich.table import Table
from rich.text import Text

from unspool.formats import all_formats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has none."""


def run(options: argparse.Namespace) -> int:
    table = Table(box=None, pad_edge=False)
    table.add_column("format", no_wrap=True, style="bold")
    table.add_column("models")
    table.add_column("starts in reasoning")
    for format in all_formats():
        table.add_row(*map(Text, (format.name, format.title, format.start.value)))
    Console().print(table)
    return 0
