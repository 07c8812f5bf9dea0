"""Chooses the first candidate format that reads a template's own turns back exactly.

A `Transcript` renders the probe turns, and cuts from each rendering what a model would write.
`Candidates` proposes formats for those texts: first the known ones, then known ones with other
markers, and last a new one from the `fitted_*` modules. `misreading` then parses the texts with
each candidate. Fitting may therefore guess freely, because a wrong guess fails that check.
"""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Final

from msgspec.structs import replace

from unspool.events import Message, MessageBuilder, ToolCall, UsageError
from unspool.formats.learning.candidates import Candidates, Learned
from unspool.formats.learning.fitted_channels import hidden_reasoning
from unspool.formats.learning.probe_turns import CONTENT, KEYS, NAMES, VALUES, tools_named
from unspool.formats.learning.transcript import Sample, Transcript, split_stop, stops_of
from unspool.formats.parts.format import Format
from unspool.formats.parts.literals import Pythonic
from unspool.prompts.prompt import Template
from unspool.requests.chat_request import ToolChoice
from unspool.requests.tools import copy_tools, toolbox_for
from unspool.runtime.logs import SilentLog
from unspool.runtime.push import Parser
from unspool.stages import assign_ids, drain_calls, route_channels, scan, split_reasoning
from unspool.stages.lexing.modes import start_mode
from unspool.tokenizers.model_config import special_tokens

_ADVICE: Final = (
    "Name a built-in format (`unspool formats` lists them), or declare one as "
    "docs/custom-formats.md describes and give that as the model."
)


def learn(
    template: Template, controls: frozenset[str] = frozenset(), expected: Format | None = None
) -> Learned:
    """The format in which a template writes the assistant's turns.

    `controls` are the tokenizer's control tokens. `expected` is the format that the model's id
    suggests, which is kept unless the template contradicts it.
    """
    tokens = tuple(special_tokens(template.config).items())
    ends = tuple(template.config.get("end_tokens") or ())
    outcome = _outcome(template.source, tokens, ends, controls, expected)
    if isinstance(outcome, str):
        raise UsageError(f"no format can be learned from the chat template: {outcome}. {_ADVICE}")
    # The cache may hold an equal format from an earlier caller.
    return outcome._replace(format=expected) if expected and outcome.format == expected else outcome


@lru_cache(maxsize=64)
def _outcome(
    source: str,
    tokens: tuple[tuple[str, str], ...],
    end_tokens: tuple[str, ...],
    controls: frozenset[str],
    expected: Format | None,
) -> Learned | str:
    """What was learned, or why nothing was: a refusal is remembered too."""
    config = dict(tokens)
    for name in ("bos_token", "eos_token"):
        if usual := expected and getattr(expected.prompt, name, None):
            config.setdefault(name, usual)
    try:
        template = Template(source, {**config, "end_tokens": end_tokens})
        return _choose(Transcript(template, controls), expected)
    except UsageError as error:
        return str(error)


def _choose(transcript: Transcript, expected: Format | None) -> Learned:
    stops = stops_of(transcript)
    samples = transcript.checks | hidden_reasoning(transcript, stops, framed=False)
    # The framing of hidden reasoning is a guess, which must not count against the expected format.
    stricter = samples | hidden_reasoning(transcript, stops, framed=True)
    candidates = Candidates(transcript, stops, expected)
    if "a call" not in transcript.plain:
        if expected is not None:
            for format in candidates.versions_of(expected):
                if misreading(format, samples, stops, transcript) is None:
                    why = f"The model's id suggests {expected.name}; its template shows no calls."
                    return Learned(format, why)
        if transcript.offers_tools or "tool_call" in transcript.template.source:
            raise UsageError("it has tools, but does not show how a call is written")
    problem, tried = None, list[Format]()
    for candidate in candidates:
        format = candidate.format
        if (syntax := format.replace(name="any", models=(), title="", prompt=None)) in tried:
            continue
        tried.append(syntax)
        problem = misreading(format, samples if format is expected else stricter, stops, transcript)
        if problem is None:
            return candidate
    for format in candidates.versions_of(expected) if expected else ():
        if misreading(format, samples, stops, transcript, allow_slips=True) is None:
            return Learned(format, "The model's id suggests it; the template agrees but for slips.")
    shown = transcript.plain.get("a call", transcript.plain["an answer"]).text
    raise UsageError(problem or f"its calls have no shape that unspool knows: {shown!r:.300}")


_AUTO = ToolChoice("auto")


def misreading(
    format: Format,
    samples: Mapping[str, Sample],
    stops: Sequence[str],
    transcript: Transcript,
    allow_slips: bool = False,
) -> str | None:
    """The first sample that `format` gets wrong, in words; None if there is none.

    `allow_slips` overlooks diagnostics, and whitespace around the answer.
    """
    for name, sample in samples.items():
        text, stop = split_stop(sample.text, stops)
        for output in dict.fromkeys([text + stop, text]):
            found = _read(format, sample, output)
            is_clean = allow_slips or not found.diagnostics
            if is_clean and _meaning(found, allow_slips) == _meaning(sample.message, allow_slips):
                continue
            if not (
                _is_no_turn(sample, stops, transcript) or _is_mangled(sample, format, transcript)
            ):
                return f"a turn with {name}, which it writes as {output!r:.300}, is not read back"
    return None


def _read(format: Format, sample: Sample, output: str) -> Message:
    tools = tools_named([call.name for call in sample.message.tool_calls])
    prompt, tags = sample.prompt, format.reasoning_markers
    if tags and not sample.message.reasoning and tags[1] not in output:
        # The history dropped the reasoning, and with it the tag that closes what the prompt opens.
        prompt = (
            prompt.rstrip().removesuffix(tags[0]) if prompt.rstrip().endswith(tags[0]) else prompt
        )
    format = format.in_dialect(format.dialect_in([prompt]))
    stages = (
        partial(scan, table=format.table, start=start_mode(format.opening_of(prompt) or "turn")),
        split_reasoning,
        route_channels,
        partial(drain_calls, reader=format.reader, tools=toolbox_for(copy_tools(tools), _AUTO)),
        assign_ids,
    )
    builder = MessageBuilder()
    with Parser(stages, SilentLog()) as parser:
        builder.add(parser.feed(output))
        builder.add(parser.finish())
    return builder.message()


def _meaning(message: Message, trimmed: bool) -> object:
    calls = [
        (c.name, json.dumps(json.loads(c.arguments), sort_keys=True)) for c in message.tool_calls
    ]
    return message.reasoning, message.content.strip() if trimmed else message.content, calls


def _is_no_turn(sample: Sample, stops: Sequence[str], transcript: Transcript) -> bool:
    """Whether it is an answer and calls, where the model can write only one or the other."""
    if not (sample.message.content and sample.message.tool_calls):
        return False
    is_unmarked = transcript.plain["a call"].text.lstrip().startswith(("{", "[{", f"[{NAMES[0]}"))
    between = sample.text.partition(CONTENT)[2].partition(NAMES[0])[0]
    return is_unmarked or any(stop in between for stop in stops)


def _is_mangled(sample: Sample, format: Format, transcript: Transcript) -> bool:
    """Whether the template itself loses a call's values, so that no reader could have them."""
    calls = sample.message.tool_calls
    if not calls:
        return False
    if isinstance(format.calls, Pythonic) and _writes_only_python(transcript):
        return not all(_python_reads(call, sample.text) for call in calls)
    trimmed = replace(sample.message, tool_calls=list(map(_trimmed, calls)))
    other = transcript.sample(trimmed) if trimmed != sample.message else None
    return other is not None and other.text == sample.text


def _trimmed(call: ToolCall) -> ToolCall:
    members = json.loads(call.arguments).items()
    arguments = {key: value.strip() if isinstance(value, str) else value for key, value in members}
    return replace(call, arguments=json.dumps(arguments, ensure_ascii=False))


def _writes_only_python(transcript: Transcript) -> bool:
    """Whether a call holds no punctuation but Python's, however carelessly that is written."""
    words = r"""["'=, ]*""".join(["", KEYS[0], VALUES[0], KEYS[1], VALUES[1], ""])
    return bool(re.search(rf"{NAMES[0]}\({words}\)", transcript.plain["a call"].text))


def _python_reads(call: ToolCall, text: str) -> bool:
    """Whether Python finds the call's arguments in `text`."""
    text = text[text.index(call.name) :]
    for end in re.finditer(r"\)", text):
        try:
            node = ast.parse(text[: end.end()], mode="eval").body
            keywords = node.keywords if isinstance(node, ast.Call) else []
            found = {keyword.arg: _literal(keyword.value) for keyword in keywords}
        except (SyntaxError, ValueError):
            continue
        return bool(found == json.loads(call.arguments))
    return False


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):
        return json.loads(node.id)  # true, false and null
    if isinstance(node, ast.List):
        return list(map(_literal, node.elts))
    if isinstance(node, ast.Dict):
        return {k and _literal(k): _literal(v) for k, v in zip(node.keys, node.values, strict=True)}
    return ast.literal_eval(node)
