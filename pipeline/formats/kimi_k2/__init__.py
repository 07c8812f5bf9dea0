"""Moonshot's Kimi K2 family. Its members differ in where the output starts."""

from functools import partial

from unspool.formats.kimi_k2 import syntax
from unspool.formats.kimi_k2.grammar import grammar
from unspool.prompts.kimi.k2_template import WITHOUT_VIDEO, KimiTemplate
from unspool.syntax.format import Format, Start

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
    prompt=KimiTemplate(),
    grammar=grammar,
)

FORMATS = (
    KIMI_K2,
    KIMI_K2.replace(
        name="kimi_k2_instruct",
        prompt=WITHOUT_VIDEO,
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
        prompt=WITHOUT_VIDEO,
        grammar=partial(grammar, opens_reasoning=True),
        title="Kimi K2 Thinking",
        models=(r"kimi-?k2(-[a-z]\w*)*?-?thinking",),
        start=Start.CONTENT,
    ),
    KIMI_K2.replace(
        name="kimi_k2_7",
        prompt=KimiTemplate(always_thinks=True),
        title="Kimi K2.7",
        models=(r"kimi-?k2[.p-]?7(?![0-9b])",),
        start=Start.REASONING,
    ),
)
