"""Formats as users would declare them, with public names alone."""

from support.own_templates import TEMPLATES
from unspool.formats import (
    Attributes,
    Braced,
    Envelope,
    EnvelopeList,
    Format,
    HeaderJson,
    Nested,
    Pattern,
    Pythonic,
    Start,
    Tagged,
    all_formats,
    marker,
    think_tags,
)
from unspool.formats.learning.learner import learn

_CALLS = {
    "header": HeaderJson(
        call=("[run]", "[/run]"), header=Pattern("{id}/{name}"), arguments="[with]", spacing="\n"
    ),
    "tagged": Tagged(
        section=("<do>", "</do>"),
        call=(marker("<fn", token=False), marker("</fn>", token=False)),
        header=Attributes(),
        name_end=marker(">", token=False),
        key=(marker("<arg", token=False), marker(">", token=False)),
        key_header=Attributes(name="k", type="t", escapes={"&": "&amp;", '"': "&quot;"}),
        value=(None, marker("</arg>", token=False)),
    ),
    "envelope": Envelope(call=("<(", ")>"), name_key="tool", arguments_key="with"),
    "list": EnvelopeList(section=("<all>", "</all>"), bare=True, id_position="first"),
    "nested": Nested(call=("<fn>", "</fn>"), element=("<|in|>", "<|out|>"), item="li"),
    "braced": Braced(call=("<f>", "</f>"), quote="<q>"),
    "python": Pythonic(("<py>", "</py>"), bare=False),
}

OWN = [
    Format(
        f"own_{shape}",
        start=Start.REASONING_UNLESS_OFF,
        channels=think_tags("[plan]", "[/plan]", extra={"sources": ("[cite]", "[/cite]")}),
        calls=calls,
        stop="[done]",
    )
    for shape, calls in _CALLS.items()
]

LEARNED = [
    learn(TEMPLATES[shape]).format.replace(name=f"learned_{shape}")
    for shape in ("envelope", "tags", "header", "name_as_key", "messages")
]

SYNTAXES = list(
    {
        repr((f.start, f.channels, f.calls)): f for f in reversed([*all_formats(), *OWN, *LEARNED])
    }.values()
)
"""One format for each way of writing a turn."""
