"""Which cases of a test a quick run leaves to `pytest --full`."""

from collections import defaultdict

from unspool.formats import Format

HAND_PICKED = 12
"""A test that names no more formats than this chose each of them for a reason."""

PREFERRED = ("hermes", "qwen3_coder", "kimi_k2", "mistral_v3", "llama4")
"""Where several formats have one shape, these widely used ones stand for it."""


def left_out(items):
    cases_of = defaultdict(list)
    for item in items:
        if hasattr(item, "callspec"):
            cases_of[item.function].append(item)
    dropped = {item for item in items if item.get_closest_marker("slow")}
    for cases in cases_of.values():
        dropped.update(_repeats_of_a_shape(cases))
        if cases[0].get_closest_marker("sampled"):
            dropped.update(set(cases) - set(cases[::5]))
    return dropped


def _repeats_of_a_shape(cases):
    format_of = {
        case: value
        for case in cases
        for value in case.callspec.params.values()
        if isinstance(value, Format)
    }
    formats = {format.name: format for format in format_of.values()}
    if len(formats) <= HAND_PICKED:
        return []
    chosen = {}
    for format in sorted(formats.values(), key=lambda format: format.name not in PREFERRED):
        chosen.setdefault((type(format.channels), type(format.calls)), format.name)
    return [case for case, format in format_of.items() if format.name not in chosen.values()]
