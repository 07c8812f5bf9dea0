"""Tencent's Hunyuan HY-V3 and HY-V4."""

import re
from functools import lru_cache, partial

from unspool.formats.hunyuan.grammar import grammar
from unspool.formats.hunyuan.syntax import ANY_MARKER, Markers, parts
from unspool.prompts.hunyuan_template import HyTemplate
from unspool.syntax.format import Dialects, Format, Start


@lru_cache(maxsize=32)
def _with_suffix(version: int, suffix: str) -> Format:
    return FORMATS[version - 3].replace(dialects=None, **parts(Markers(suffix, version)))


def _usual_suffix(model: str) -> str:
    return "" if re.search("3.preview", model.lower()) else ":opensource"


def _format(version: int, title: str, start: Start, prompt: HyTemplate) -> Format:
    return Format(
        f"hy_v{version}",
        (rf"(hy|hunyuan)-?v?{version}(?![0-9bd])",),
        start,
        title=title,
        dialects=Dialects(ANY_MARKER, partial(_with_suffix, version), _usual_suffix),
        prompt=prompt,
        grammar=partial(grammar, version=version),
        **parts(Markers(None, version)),
    )


FORMATS = (
    _format(3, "Hunyuan Hy3, Hy3-preview", Start.REASONING_IF_ON, HyTemplate()),
    _format(4, "Hunyuan Hy4", Start.REASONING_UNLESS_OFF, HyTemplate(lowest="high")),
)
