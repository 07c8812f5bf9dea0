"""What the benchmarks parse: five formats as their models write them, tools, and filler text.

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
    vllm_names: tuple[str, str]  # the tool parser and the reasoning parser
    sglang_names: tuple[str, str]


def _qwen_json(name: str, args: Json) -> str:
    return json.dumps({"name": name, "arguments": args})


def _qwen_xml(name: str, args: Json) -> str:
    body = "".join(f"<parameter={k}>\n{_bare(v)}\n</parameter>\n" for k, v in args.items())
    return f"<function={name}>\n{body}</function>"


def _qwen(write: Callable[[str, Json], str], gap: str, vllm: str, sglang: str) -> Format:
    def render(reasoning: str, content: str, calls: Calls) -> str:
        body = "\n".join(f"<tool_call>\n{write(*call)}\n</tool_call>" for call in calls)
        return f"{reasoning}\n</think>\n\n{content}{gap if content and calls else ''}{body}"

    markers = "<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>"
    prompt = "<|im_start|>assistant\n<think>\n"
    return Format(render, prompt, "<|im_end|>", markers, (vllm, "qwen3"), (sglang, "qwen3"))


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
        ("kimi_k2", "kimi_k2"),
        ("kimi_k2", "kimi_k2"),
    ),
    "kimi_k3": Format(
        _kimi_k3,
        '<|open|>message role="assistant"<|sep|><|open|>think<|sep|>',
        "<|end_of_msg|>",
        ("<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"),
        ("kimi_k3", "kimi_k3"),
        ("kimi_k3", "kimi_k3"),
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
        ("hy_v3", "hy_v3"),
        ("hunyuan", "hunyuan"),
    ),
    "qwen3_thinking": _qwen(_qwen_json, "\n", vllm="hermes", sglang="qwen"),
    "qwen3_xml": _qwen(_qwen_xml, "\n\n", vllm="qwen3_xml", sglang="qwen3_coder"),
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


def prompt_text(tokenizer: Any, tokens: int = 200) -> str:
    rng = random.Random(0)
    pieces = tokenize(tokenizer, "".join(prose_of(rng) for _ in range(tokens // 6 + 1)))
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
    _tool("plot", title="string", rows="array"),
]
