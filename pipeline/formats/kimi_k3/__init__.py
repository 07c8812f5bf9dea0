"""Moonshot's Kimi K3 and K3.1."""

from unspool.formats.kimi_k2.syntax import MEDIA
from unspool.formats.kimi_k3 import syntax
from unspool.formats.kimi_k3.grammar import grammar
from unspool.prompts.kimi.k3_encoder import KimiEncoder
from unspool.syntax.format import Format, Start

KIMI_K3 = Format(
    "kimi_k3",
    (r"kimi-?k3(?![0-9])",),
    Start.REASONING_UNLESS_OFF,
    title="Kimi K3",
    channels=syntax.Elements(),
    calls=syntax.CALLS,
    stop=(syntax.END_OF_MESSAGE, syntax.MESSAGE_END),
    reserved=(syntax.ANY_TAG, *MEDIA),
    unspoken=("[EOS]",),
    prompt=KimiEncoder(),
    grammar=grammar,
)

FORMATS = (
    KIMI_K3,
    KIMI_K3.replace(
        name="kimi_k3_1",
        title="Kimi K3.1",
        models=(r"kimi-?k3[.p-]?1(?![0-9bt])",),
        prompt=KimiEncoder(("low", "medium", "high", "max")),
    ),
)
