"""Tencent's Hunyuan HY-V3."""

from functools import lru_cache

from unspool.formats.format import Dialects, Format, Start
from unspool.formats.hy_v3.grammar import grammar
from unspool.formats.hy_v3.prompt import HyTemplate
from unspool.formats.hy_v3.syntax import ANY_MARKER, Markers, parts


@lru_cache(maxsize=32)
def _with_suffix(suffix: str) -> Format:
    return HY_V3.replace(dialects=None, **parts(Markers(suffix)))


def _usual_suffix(model: str) -> str:
    return "" if "preview" in model.lower() else ":opensource"


HY_V3: Format = Format(
    "hy_v3",
    (r"(hy|hunyuan)-?v?3(?![0-9bd])",),
    Start.REASONING_IF_ON,
    title="Hunyuan Hy3, Hy3-preview",
    dialects=Dialects(ANY_MARKER, _with_suffix, _usual_suffix),
    prompt=HyTemplate(),
    grammar=grammar,
    **parts(Markers(None)),
)

FORMATS = (HY_V3,)
