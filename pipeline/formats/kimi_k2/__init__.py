"""Moonshot's Kimi K2 family. Its members differ in where the output starts."""

from unspool.formats.format import Format, Start
from unspool.formats.kimi_k2 import syntax

KIMI_K2 = Format(
    "kimi_k2",
    (r"kimi-?k2[5-9]?(?![0-9])",),
    Start.REASONING_UNLESS_OFF,
    title="Kimi K2.5, K2.6",
    channels=syntax.CHANNELS,
    calls=syntax.CALLS,
    stop=(syntax.STOP,),
    reserved=syntax.RESERVED,
    unspoken=("[EOS]", "[EOT]"),
)

FORMATS = (
    KIMI_K2,
    KIMI_K2.replace(
        name="kimi_k2_instruct",
        title="Kimi K2 Instruct, 0905",
        models=(
            r"kimi-?k2(-[a-z]\w*)*?-?(instruct|base|0711|0905)",
            "kimi-k2-turbo",
        ),
        start=Start.CONTENT,
    ),
    # This model opens its reasoning itself.
    KIMI_K2.replace(
        name="kimi_k2_thinking",
        title="Kimi K2 Thinking",
        models=(r"kimi-?k2(-[a-z]\w*)*?-?thinking",),
        start=Start.CONTENT,
    ),
    KIMI_K2.replace(
        name="kimi_k2_7",
        title="Kimi K2.7",
        models=(r"kimi-?k2[.p-]?7(?![0-9b])",),
        start=Start.REASONING,
    ),
)
