"""Moonshot's Kimi K3 and K3.1."""

from unspool.formats.format import Format, Start
from unspool.formats.kimi_k2.syntax import MEDIA
from unspool.formats.kimi_k3 import syntax

KIMI_K3 = Format(
    "kimi_k3",
    (r"kimi-?k31?(?![0-9])",),
    Start.REASONING_UNLESS_OFF,
    title="Kimi K3, K3.1",
    channels=syntax.Elements(),
    calls=syntax.CALLS,
    stop=(syntax.END_OF_MESSAGE, syntax.MESSAGE_END),
    reserved=(syntax.ANY_TAG, *MEDIA),
    unspoken=("[EOS]",),
)

FORMATS = (KIMI_K3,)
