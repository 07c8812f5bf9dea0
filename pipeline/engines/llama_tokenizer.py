"""The tokenizer and chat template of the GGUF that a llama-server has loaded."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any, Final

import regex

from unspool.chunks import EngineError
from unspool.engines.discovery import served_model
from unspool.engines.llama_server import LlamaServer
from unspool.requests.chat_request import Json
from unspool.tokenizers.id_cache import IdCache
from unspool.tokenizers.tokenizer import UNKNOWN, Part, Tokenizer, any_control, well_formed

_MARKER: Final = regex.compile(r"<\|.+\|>|(?=.*[\p{L}\p{N}])[\p{P}\p{S}].+[\p{P}\p{S}]")
"""No route gives a token's type, but ordinary tokens do not enclose letters in punctuation."""
_BETWEEN: Final = -1
"""`/tokenize` hands numbers back as they are, so this parts the texts of one request."""
_PROPS: Final = ("bos_token", "eos_token", "chat_template", "chat_template_tool_use")
_SPACE: Final = " \t\n\r\v\f"


class LlamaTokenizer(Tokenizer):
    """Reads the vocabulary once. Encoding blocks for one request, if any of the text is new."""

    def __init__(self, engine: LlamaServer) -> None:
        self._engine, self._cache = engine, IdCache()
        self._described = props, size = self._describe()
        if not (size and props):
            raise EngineError("llama-server does not describe its model: give --tokenizer")
        # A piece that is not whole characters comes as a list of bytes.
        pieces = [token["piece"] for token in self._ask(list(range(size)), with_pieces=True)]
        self._pieces = [p.encode() if isinstance(p, str) else bytes(p) for p in pieces]
        named = {name: props[name] for name in ("bos_token", "eos_token") if props.get(name)}
        controls = self._find_controls(pieces, named.values())
        bos = controls.get(named.get("bos_token", ""))
        self._start = [i for i in self._ask("", add_special=True)[:1] if i == bos]
        template = props.get("chat_template")
        if for_tools := props.get("chat_template_tool_use"):
            template = {"default": template, "tool_use": for_tools}
        super().__init__(controls, named | {"chat_template": template})

    def _find_controls(self, pieces: list[Any], named: Collection[str]) -> dict[str, int]:
        """Have the server tokenize whatever looks like a marker, and note how it treats each."""
        likely = {
            piece: token_id
            for token_id, piece in enumerate(pieces)
            if isinstance(piece, str) and (_MARKER.fullmatch(piece) or piece in named)
        }
        probes = [[f"\n{piece}\n"] for piece in likely]
        parsed = dict(zip(likely, self._tokenize(probes, parse_special=True), strict=True))
        controls = {piece: i for piece, i in likely.items() if i in parsed[piece]}
        self._any_control = any_control(controls)
        # Some control tokens swallow the white space beside them.
        self._strips_before = {piece for piece, i in controls.items() if parsed[piece][0] == i}
        self._strips_after = {piece for piece, i in controls.items() if parsed[piece][-1] == i}
        # The server finds "user-defined" tokens in any text, even if it is told to parse none.
        unparsed = zip(likely.items(), self._tokenize(probes), strict=True)
        always = [piece for (piece, i), ids in unparsed if i in ids]
        begins = any_control(always).match
        shortest = any_control(piece for piece in always if not begins(piece[:-1]))
        self._always_found = re.compile(f"(?={shortest.pattern})")
        return controls

    def is_outdated(self) -> bool:
        """Whether the server has since been started with another vocabulary or template."""
        props, size = self._describe()
        return props != self._described[0] or size not in (None, self._described[1])

    def _describe(self) -> tuple[Json, int | None]:
        """What the server says of its template, and the size of its vocabulary."""
        props = self._engine._connection.ask(self._engine._props_path)  # a router loads it now
        size = (served_model(self._engine).get("meta") or {}).get("n_vocab")
        return {name: props[name] for name in _PROPS if name in props}, size

    def piece(self, token_id: int) -> bytes:
        return self._pieces[token_id] if 0 <= token_id < len(self._pieces) else UNKNOWN

    def encode(self, text: str, *, controls: bool = True) -> list[int]:
        return self.encode_parts([(text, controls)], is_first=False)

    def encode_parts(self, parts: Sequence[Part], *, is_first: bool = True) -> list[int]:
        """As on the server's own routes, a prompt begins with one BOS if the GGUF asks for it."""
        split = [""]  # text and control tokens by turns
        for text, has_controls in parts:
            first, *rest = self._any_control.split(text) if has_controls else [text]
            split[-1] += first
            split += rest
        for at in range(1, len(split), 2):
            if split[at] in self._strips_before:
                split[at - 1] = split[at - 1].rstrip(_SPACE)
            if split[at] in self._strips_after:
                split[at + 1] = split[at + 1].lstrip(_SPACE)
        known = {text: self._cache.get(text) if text else () for text in split[::2]}
        new = [text for text, ids in known.items() if ids is None]
        in_pieces = [self._cut(well_formed(text)) for text in new]
        for text, found in zip(new, self._tokenize(in_pieces), strict=True):
            known[text] = self._cache.put(text, found)
        ids: list[int] = []
        for at, text in enumerate(split):
            ids += [self.controls[text]] if at % 2 else known[text] or ()
        return self._start + ids if is_first and ids[:1] != self._start else ids

    def _cut(self, text: str) -> list[str]:
        """Pieces in which the server can find no control token."""
        cuts = sorted(found.end(1) - 1 for found in self._always_found.finditer(text))
        return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]

    def _tokenize(self, texts: list[list[str]], parse_special: bool = False) -> list[list[int]]:
        """The ids of each text, which is given in pieces, from one request."""
        content = [item for pieces in texts for item in (*pieces, _BETWEEN)]
        ids = self._ask(content, parse_special=parse_special) if texts else []
        ends = [at for at, token_id in enumerate(ids) if token_id == _BETWEEN]
        return [ids[start + 1 : end] for start, end in pairwise([-1, *ends])]

    def _ask(self, content: object, **options: bool) -> list[Any]:
        body = {"content": content, **options, **self._engine._model}
        tokens = self._engine._connection.ask("/tokenize", body).get("tokens")
        if not isinstance(tokens, list):
            raise EngineError("llama-server gave no tokens at /tokenize: give --tokenizer")
        return tokens
