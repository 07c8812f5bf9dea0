"""The control tokens that are known to be markers, for an engine that has no tokenizer to ask.

Only formats know them, and those lie above the engines. So their registry lists itself here.
"""

from collections.abc import Callable, Iterable
from typing import Final

from unspool.stages.lexing.modes import Table

table_sources: Final[list[Callable[[], Iterable[Table]]]] = []


def known_markers() -> tuple[set[str], set[str]]:
    """The markers within a turn, and the stop tokens, of every format registered by now."""
    markers: set[str] = set()
    stops: set[str] = set()
    for table in (table for tables in table_sources for table in tables()):
        ends = {*table.end_tokens, *table.unspoken}
        markers |= table.tokens - ends
        stops |= ends
    return markers, stops
