"""The `unspool` command."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from unspool.cli import check, formats, render, replay, serve
from unspool.cli.terminal import complain
from unspool.events import UnspoolError, UsageError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "unspool", description="Turn a model's raw output into reasoning, content and tool calls."
    )
    parser.add_argument("--version", action="version", version=f"unspool {version('unspool')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (replay, check, render, serve, formats):
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    options = parser.parse_args(arguments)

    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        status: int = options.run(options)
        sys.stdout.flush()
    except UnspoolError as error:
        complain(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        # Python flushes again on its way out, and would report the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return status
