"""Tencent's Hunyuan HY-V3."""

from functools import lru_cache

from unspool.formats.format import Dialects, Format, Start
from unspool.formats.hy_v3.syntax import ANY_MARKER, Markers, parts


@lru_cache(maxsize=32)
def _with_suffix(suffix: str) -> Format:
    return HY_V3.replace(dialects=None, **parts(Markers(suffix)))


HY_V3: Format = Format(
    "hy_v3",
    (r"(hy|hunyuan)-?v?3(?![0-9bd])",),
    Start.REASONING_IF_ON,
    title="Hunyuan Hy3, Hy3-preview",
    dialects=Dialects(ANY_MARKER, _with_suffix),
    **parts(Markers(None)),
)

FORMATS = (HY_V3,)
