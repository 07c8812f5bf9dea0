"""The grammars of values under the real xgrammar, in each syntax, against `jsonschema`."""

import json
import random
from functools import cache
from itertools import islice

import jsonschema
import pytest
import xgrammar

import unspool
from support.elements import is_nested, with_paired_tags
from support.schemas import CASES, LOOSE
from unspool import Message, ToolCall
from unspool.formats import format_for

ANSWER = "answer"
UNTYPED = ["hy_v3", "qwen3_coder"]
SYNTAXES = ["kimi_k2", "kimi_k3", *UNTYPED, "gemma4", "llama4", "minimax_m3", ANSWER]
every_syntax = pytest.mark.parametrize("syntax", SYNTAXES)


@cache
def format_of(syntax):
    return format_for("kimi_k2" if syntax == ANSWER else syntax).in_dialect(":opensource")


@cache
def vocabulary(syntax):
    """Characters, and pieces that tempt a sampler into markers, escapes and other types."""
    pieces = [*map(chr, range(32, 127)), *"\0\n\té中😀", *sorted(format_of(syntax).table.tokens)]
    pieces += [
        "<|",
        "</",
        "\n</parameter>",
        "\\u",
        "\\ud83d",
        "null",
        "true",
        "[]",
        "{}",
        "id",
        "ab",
    ]
    info = xgrammar.TokenizerInfo([*pieces, "<eos>"], stop_token_ids=[len(pieces)])
    return pieces, xgrammar.GrammarCompiler(info, max_threads=1)


class Turn:
    """A request for one call with `parameters`, or for an answer with that schema."""

    def __init__(self, syntax, parameters, **function):
        self.syntax, self.format = syntax, format_of(syntax)
        self.tools = [
            {"type": "function", "function": {"name": "f", "parameters": parameters, **function}}
        ]
        fields = {"tools": self.tools, "tool_choice": "required", "parallel_tool_calls": False}
        if syntax == ANSWER:
            fields = {
                "response_format": {"type": "json_schema", "json_schema": {"schema": parameters}}
            }
        body = {"messages": [{"role": "user", "content": "?"}], "enable_thinking": False, **fields}
        self.pieces, compiler = vocabulary(syntax)
        tag = unspool.structural_tag(body, self.format)
        self.grammar = compiler.compile_structural_tag(json.dumps(tag))
        self.gbnf = compiler.compile_grammar(tag.gbnf)

    def write(self, arguments, **options):
        text = json.dumps(arguments, **options)
        message = (
            Message(content=text)
            if self.syntax == ANSWER
            else Message(tool_calls=[ToolCall("", "f", text)])
        )
        return self.format.write(message, thinking=False)

    def accepts(self, text):
        """Whether the structural tag accepts `text`. Its GBNF must agree."""
        as_tag, as_gbnf = (
            matcher.accept_string(text) and matcher.accept_token(len(self.pieces))
            for matcher in map(xgrammar.GrammarMatcher, (self.grammar, self.gbnf))
        )
        assert as_gbnf == as_tag, text
        return as_tag

    def read(self, text):
        """The value, or None if a key was repeated, which no grammar can prevent."""
        pipeline = unspool.pipeline_for(
            self.format, tools=self.tools, thinking=False, constrained=True
        )
        message = pipeline.parse(text)
        codes = {diagnostic.code for diagnostic in message.diagnostics}
        if codes == {"repeated_argument"}:
            return None
        assert not codes, text
        return json.loads(
            message.content if self.syntax == ANSWER else message.tool_calls[0].arguments
        )

    def samples(self, count):
        """Outputs chosen at random under the token mask. The longer, the more it leans to end."""
        mask = xgrammar.allocate_token_bitmask(1, len(self.pieces) + 1)
        closes = [len(piece) > 1 or piece in "\"'}])<,:" for piece in self.pieces] + [True]
        for seed in range(count):
            rng, matcher, text = random.Random(seed), xgrammar.GrammarMatcher(self.grammar), ""
            eagerness = rng.choice([1, 5, 30])
            for step in range(600):
                matcher.fill_next_token_bitmask(mask)
                words = mask[0].tolist()
                allowed = [i for i in range(len(closes)) if words[i // 32] >> i % 32 & 1]
                assert allowed, f"no token can follow {text!r}"
                weights = [eagerness + step / 10 if closes[i] else 1 for i in allowed]
                [token] = rng.choices(allowed, weights)
                assert matcher.accept_token(token), text
                if matcher.is_terminated():
                    yield with_paired_tags(self.format, text)
                    break
                text += self.pieces[token]

    def check_samples(self, schema, count=25):
        validator = jsonschema.Draft202012Validator(
            schema, format_checker=jsonschema.FormatChecker(["date", "uuid"])
        )
        # Some samples never end, or repeat a key, so more are drawn until there are enough.
        read = ((text, self.read(text)) for text in self.samples(4 * count))
        values = list(islice(((t, v) for t, v in read if v is not None), count // 2))
        assert len(values) >= count / 5
        for text, value in values:
            assert validator.is_valid(value), text

    def check_values(self, right, wrong):
        for arguments in right:
            for options in ({}, {"ensure_ascii": False}, {"indent": 4}, {"separators": ",:"}):
                text = self.write(arguments, **options)
                assert self.accepts(text), text
            if is_nested(self.format) and arguments == {"x": {"a": {}}}:
                arguments = {"x": {"a": ""}}  # with no schema, an empty element is a string
            assert self.read(text) == arguments
        for arguments in wrong:
            if self.accepts(text := self.write(arguments)):
                # Elements spell 1 as they do "1", so this may be the spelling of a right value.
                assert is_nested(self.format), arguments
                assert self.read(text) != arguments, arguments


def as_arguments(values):
    return [{"x": value} for value in values]


@every_syntax
@pytest.mark.parametrize("name", CASES)
def test_a_grammar_allows_what_fits_and_nothing_else(syntax, name):
    case = CASES[name]
    validator = jsonschema.Draft202012Validator(case.parameters)
    assert all(map(validator.is_valid, as_arguments(case.right)))
    turn = Turn(syntax, case.parameters)
    turn.check_values(as_arguments(case.right), as_arguments(case.wrong))
    turn.check_samples(case.parameters)


@every_syntax
@pytest.mark.parametrize("name", LOOSE)
def test_what_cannot_be_enforced_is_left_loose(syntax, name):
    case = LOOSE[name]
    turn = Turn(syntax, case.parameters)
    turn.check_values(as_arguments(case.right), as_arguments(case.wrong))
    turn.check_samples({}, count=5)


@every_syntax
@pytest.mark.parametrize(
    "name",
    [
        "open",
        "record",
        "keys by pattern",
        "orders",
        "discriminated",
        "inherited",
        "recursive",
        "one key or the other",
        "some key",
        "some entry",
    ],
)
def test_an_object_as_the_arguments_themselves(syntax, name):
    case = CASES[name]
    turn = Turn(syntax, case.schema)
    turn.check_values(case.right, case.wrong)
    turn.check_samples(case.schema)
