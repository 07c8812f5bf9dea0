"""Finds what may be control tokens in a template's own text, for when there is no tokenizer."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Final

from unspool.requests.conversation import ROLES

_SYMBOL: Final = r"[^\x00-\x7f\w\s\u2010-\u2027\u3001\u3002]"  # not the punctuation of prose
_SHAPES: Final = (
    r"""<[^<>\s"'={}]{1,80}>""",  # <|im_end|>, </s>
    r"\[/?\w*[A-Z]{2}[\w ]{0,40}\]",  # [INST], [gMASK]
    r"""[\[\]](?=\w*[~!|]|[<>][\[\]])[^\s\[\]"',]{1,40}[\[\]]""",  # ]~b], [|user|]
    rf"{_SYMBOL}[/|]?[A-Za-z_]{{2,40}}\|?{_SYMBOL}",  # ◁think▷
)
_is_a_schema_tag = re.compile(
    "</?(?:name|type|title|description|default|format|enum|items|properties|parameters|required)>"
).fullmatch


def written_tokens(literals: Collection[str], made: Collection[str]) -> frozenset[str]:
    """All that has a control token's shape in a template's `literals`, or in what it `made`."""
    spelled = frozenset[str]().union(*map(_tokens_in, literals))
    built = frozenset[str]().union(*map(_tokens_in, made)) - spelled
    tokens = spelled.union(built, *map(_for_each_role, built))
    if any(text.endswith("</") for text in literals):
        # It names elements after a schema's keys, so every schema would seem to spell these.
        return frozenset(token for token in tokens if not _is_a_schema_tag(token))
    return tokens


@lru_cache(maxsize=4096)
def _tokens_in(text: str) -> frozenset[str]:
    return frozenset(token for shape in _SHAPES for token in re.findall(shape, text))


def _for_each_role(token: str) -> Iterator[str]:
    """A template that built `<|user|>` would build `<|system|>` in another conversation."""
    for case in (str.lower, str.title, str.upper):
        for role in map(case, ROLES):
            if role in token:
                yield from (token.replace(role, case(other)) for other in ROLES)
