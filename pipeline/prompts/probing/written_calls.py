"""Past calls as the model wrote them, for a template that expects them in a message's text."""

import json
import secrets
from collections.abc import Sequence

from unspool.events import ToolCall
from unspool.prompts.own_text import concatenated, own
from unspool.prompts.prompt import CallWriter
from unspool.prompts.written_tokens import written_tokens
from unspool.tokenizers.tokenizer import any_control


def written_calls(calls: Sequence[ToolCall], write: CallWriter) -> str:
    """The format's markers are the prompt's own. Those that a call quotes stay text."""
    blank = write([_blank(call) for call in calls])
    markers = sorted(written_tokens([blank], ()), key=len, reverse=True)
    stand_ins = {marker: f"x{secrets.token_hex(16)}" for marker in markers}
    originals = {stand_in: marker for marker, stand_in in stand_ins.items()}
    hidden = [
        ToolCall(*(_replaced(text, stand_ins) for text in (call.id, call.name, call.arguments)))
        for call in calls
    ]
    pattern = any_control(markers)
    parts = pattern.split(write(hidden))
    if parts[1::2] != pattern.findall(blank):
        return write(calls)  # a call spells a marker in some other way, so none is trusted
    return concatenated(own(p) if i % 2 else _replaced(p, originals) for i, p in enumerate(parts))


def _blank(call: ToolCall) -> ToolCall:
    """A call of the same shape, with none of the caller's text."""
    values = json.loads(call.arguments, strict=False).values()
    arguments = {f"k{i}": "v" if isinstance(value, str) else 0 for i, value in enumerate(values)}
    return ToolCall(call.id and "id", "f", json.dumps(arguments))


def _replaced(text: str, replacements: dict[str, str]) -> str:
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text
