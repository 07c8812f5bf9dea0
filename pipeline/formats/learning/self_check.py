"""Whether a format reads back exactly what a template writes."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from unspool.events import Message, MessageBuilder, ToolCall
from unspool.formats.learning.probe_turns import CONTENT, KEYS, NAMES, VALUES, tools_named
from unspool.formats.learning.transcript import Sample, Transcript, split_stop
from unspool.formats.parts.format import Format
from unspool.formats.parts.literals import Pythonic
from unspool.requests.chat_request import ToolChoice
from unspool.requests.tools import copy_tools, toolbox_for
from unspool.runtime.logs import SilentLog
from unspool.runtime.push import Parser
from unspool.stages import assign_ids, drain_calls, route_channels, scan, split_reasoning
from unspool.stages.lexing.modes import start_mode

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
