"""Nine synthetic outputs: three formats in three shapes, one token a step.

The models' own tokenizers are replaced by a small public one with each format's control markers
added. Its vocabulary is smaller (49k entries) and its tokens are shorter, which matters to costs
that grow with either.
"""

from __future__ import annotations

import json
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

BASE_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
BASE_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
HY = ":opensource"  # the suffix of every control marker of the released HY-V3

Json = dict[str, Any]
Piece = tuple[str, int]  # one token: its text and its id
Delta = tuple[str, list[int]]  # one engine step: its text and its token ids


class Call(NamedTuple):
    name: str
    arguments: str  # JSON text


class Parse(NamedTuple):
    """What a client has accumulated when the stream ends."""

    reasoning: str
    content: str
    calls: tuple[Call, ...]

    def matches(self, other: Parse) -> bool:
        """Text must be identical; arguments must be the same JSON values."""

        def key(parse: Parse) -> object:
            calls = [(n, json.dumps(json.loads(a), sort_keys=True)) for n, a in parse.calls]
            return parse.reasoning, parse.content, calls

        try:
            return key(self) == key(other)
        except json.JSONDecodeError:
            return False


@dataclass(frozen=True)
class Request:
    """What a server knows before the first output token."""

    format: str
    tokenizer: Any
    prompt_ids: list[int]
    tools: list[Json]
    thinking: bool | None = True  # None: left to the model's default, taken to be on


@dataclass(frozen=True)
class Workload:
    request: Request
    shape: str
    pieces: list[Piece]  # the last is the stop token, whose text a server drops
    expected: Parse

    def deltas(self) -> list[Delta]:
        return [(text, [token_id]) for text, token_id in self.pieces]


Calls = Sequence[tuple[str, Json]]


def _kimi_k2(reasoning: str, content: str, calls: Calls) -> str:
    body = "".join(
        f"<|tool_call_begin|>functions.{name}:{i}"
        f"<|tool_call_argument_begin|>{json.dumps(args)}<|tool_call_end|>"
        for i, (name, args) in enumerate(calls)
    )
    section = f"<|tool_calls_section_begin|>{body}<|tool_calls_section_end|>" if calls else ""
    return f"{reasoning}</think>{content}{section}"


def _bare(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _kimi_k3(reasoning: str, content: str, calls: Calls) -> str:
    kinds = {str: "string", bool: "boolean", list: "array", dict: "object"}

    def element(tag: str, body: str, **attributes: object) -> str:
        head = tag + "".join(f' {key}="{value}"' for key, value in attributes.items())
        return f"<|open|>{head}<|sep|>{body}<|close|>{tag}<|sep|>"

    def arguments(args: Json) -> str:
        return "".join(
            element("argument", _bare(value), key=key, type=kinds.get(type(value), "number"))
            for key, value in args.items()
        )

    body = "".join(
        element("call", arguments(args), tool=name, index=i)
        for i, (name, args) in enumerate(calls, 1)
    )
    return (
        f"{reasoning}<|close|>think<|sep|>{element('response', content)}"
        f"{element('tools', body) if calls else ''}<|close|>message<|sep|>"
    )


def _hy_v3(reasoning: str, content: str, calls: Calls) -> str:
    def element(tag: str, body: str) -> str:
        return f"<{tag}{HY}>{body}</{tag}{HY}>"

    def arguments(args: Json) -> str:
        return "".join(
            f"{element('arg_key', key)}\n{element('arg_value', _bare(value))}\n"
            for key, value in args.items()
        )

    body = "".join(
        element("tool_call", f"{name}<tool_sep{HY}>\n{arguments(args)}") + "\n"
        for name, args in calls
    )
    section = element("tool_calls", "\n" + body) if calls else ""
    return f"{reasoning}</think{HY}>{content}{section}"


class Format(NamedTuple):
    render: Callable[[str, str, Calls], str]
    prompt: str  # the end of the prompt, with thinking on
    stop: str
    markers: tuple[str, ...]
    sglang_name: str  # vLLM's name is the key in FORMATS


FORMATS = {
    "kimi_k2": Format(
        _kimi_k2,
        "<|im_assistant|>assistant<|im_middle|><think>",
        "<|im_end|>",
        (
            *("<|im_assistant|>", "<|im_middle|>", "<|im_end|>", "<think>", "</think>"),
            *("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
            *("<|tool_call_begin|>", "<|tool_call_argument_begin|>", "<|tool_call_end|>"),
        ),
        "kimi_k2",
    ),
    "kimi_k3": Format(
        _kimi_k3,
        '<|open|>message role="assistant"<|sep|><|open|>think<|sep|>',
        "<|end_of_msg|>",
        ("<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"),
        "kimi_k3",
    ),
    "hy_v3": Format(
        _hy_v3,
        f"<｜hy_Assistant{HY}｜><think{HY}>",
        f"<｜hy_eos{HY}｜>",
        (
            *(f"<｜hy_Assistant{HY}｜>", f"<｜hy_eos{HY}｜>", f"<tool_sep{HY}>"),
            *(
                f"<{slash}{tag}{HY}>"
                for tag in ("think", "tool_calls", "tool_call", "arg_key", "arg_value")
                for slash in ("", "/")
            ),
        ),
        "hunyuan",
    ),
}


@cache
def stand_in(markers: tuple[str, ...], plain: tuple[str, ...] = ()) -> Any:
    """The base tokenizer, with each marker as one token: special, unless in ``plain``."""
    from transformers import AddedToken, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(BASE_TOKENIZER, revision=BASE_REVISION)
    special = [AddedToken(m, special=True, normalized=False) for m in markers if m not in plain]
    tokenizer.add_special_tokens({"extra_special_tokens": special})
    tokenizer.add_tokens([AddedToken(m, special=False, normalized=False) for m in plain])
    if f"<think{HY}>" in markers:
        tokenizer.init_kwargs["token_suffix"] = HY  # where vLLM looks for it
    tokenizer.model_max_length = sys.maxsize
    return tokenizer


def tokenize(tokenizer: Any, text: str) -> list[Piece]:
    """Split ``text`` into tokens. One that ends inside a character has empty text."""
    from tokenizers.decoders import DecodeStream

    decoder, backend = DecodeStream(skip_special_tokens=False), tokenizer.backend_tokenizer
    ids = tokenizer.encode(text, add_special_tokens=False)
    pieces = [(decoder.step(backend, token_id) or "", token_id) for token_id in ids]
    if "".join(piece for piece, _ in pieces) != text:
        raise ValueError("the stand-in tokenizer does not round-trip this text")
    return pieces


_WORDS = [
    "the",
    "a",
    "of",
    "to",
    "and",
    "we",
    "it",
    "is",
    "that",
    "for",
    "with",
    "this",
    "value",
    "request",
    "result",
    "file",
    "line",
    "check",
    "first",
    "then",
    "because",
    "however",
    "should",
    "return",
    "error",
    "input",
    "output",
    "number",
    "list",
    "order",
    "user",
    "answer",
]


def prose_of(rng: random.Random) -> str:
    words = " ".join(rng.choices(_WORDS, k=rng.randint(6, 18)))
    return words.capitalize() + rng.choice((". ", ". ", ", so x < 3. ", "? ", ".\n\n"))


def code_of(rng: random.Random) -> str:
    a, b, c = rng.sample(_WORDS[12:20], 3)
    return (
        f"def {a}_{b}(items: list[dict], limit: int = {rng.randint(2, 99)}) -> str:\n"
        f'    """Join each "{c}" below the limit."""\n'
        f'    rows = [f"{{x[\'{c}\']}}\\t{a}" for x in items if x["{b}"] < limit]\n'
        f'    return "\\n".join(rows)\n\n\n'
    )


def _text(tokenizer: Any, unit: Callable[[random.Random], str], tokens: int, seed: int) -> str:
    rng = random.Random(seed)
    pieces = tokenize(tokenizer, "".join(unit(rng) for _ in range(tokens // 6 + 1)))
    return "".join(text for text, _ in pieces[:tokens]).strip()


def _tool(name: str, **types: str) -> Json:
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [
    _tool("search", query="string", limit="integer", filters="object"),
    _tool("get_weather", city="string", latitude="number", hourly="boolean"),
    _tool("run_tests", paths="array", timeout="integer", seed="string"),
    _tool("write_file", path="string", content="string"),
]
_AGENT_CALLS: Calls = [
    ("search", {"query": 'the "fast" path', "limit": 5, "filters": {"lang": "en", "year": 2024}}),
    ("get_weather", {"city": "San Francisco", "latitude": 37.77, "hourly": True}),
    ("run_tests", {"paths": ["tests/test_a.py", "tests/test_b.py"], "timeout": 60, "seed": "42"}),
]
SHAPES = ("chat", "agent", "long_argument")


def workload(format: str, shape: str, tokens: int = 4000) -> Workload:
    """One output. ``tokens`` is the long argument's length before any JSON escaping."""
    spec = FORMATS[format]
    tokenizer = stand_in(spec.markers)
    calls: Calls
    if shape == "chat":
        thought, content, calls = 1000, _text(tokenizer, prose_of, 1000, seed=2), []
    elif shape == "agent":
        thought, content, calls = 300, "", _AGENT_CALLS
    elif shape == "long_argument":
        code = _text(tokenizer, code_of, tokens, seed=3) + "\n"
        thought, content, calls = 20, "", [("write_file", {"path": "app.py", "content": code})]
    else:
        raise ValueError(f"unknown shape {shape!r}")
    reasoning = _text(tokenizer, prose_of, thought, seed=1)
    pieces = tokenize(tokenizer, spec.render(reasoning, content, calls))
    pieces.append(("", tokenizer.convert_tokens_to_ids(spec.stop)))
    prompt = tokenize(tokenizer, _text(tokenizer, prose_of, 200, seed=0) + spec.prompt)
    request = Request(format, tokenizer, [token_id for _, token_id in prompt], TOOLS)
    expected = Parse(reasoning, content, tuple(Call(n, json.dumps(a)) for n, a in calls))
    return Workload(request, shape, pieces, expected)


def workloads(tokens: int = 4000) -> list[Workload]:
    return [workload(format, shape, tokens) for format in FORMATS for shape in SHAPES]
