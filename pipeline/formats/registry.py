"""Finds a format by its name or by a model's id."""

import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Final

import regex

from unspool.events import UsageError
from unspool.formats.families import (
    cohere,
    deepseek,
    gemma,
    glm,
    granite,
    harmony,
    hunyuan,
    hunyuan_a13b,
    kimi_k2,
    kimi_k3,
    laguna,
    lfm,
    llama,
    minimax_m2,
    minimax_m3,
    mistral,
    muse,
    olmo,
    phi,
    qwen,
    seed,
)
from unspool.formats.parts.format import Format
from unspool.stages.lexing.modes import Table
from unspool.tokenizers.known_markers import table_sources

_FAMILIES: Final = (
    *(cohere, deepseek, gemma, glm, granite, harmony, hunyuan),
    *(hunyuan_a13b, kimi_k2, kimi_k3, laguna, lfm, llama, minimax_m2),
    *(minimax_m3, mistral, muse, olmo, phi, qwen, seed),
)
_BUILT_IN: Final = {format.name: format for family in _FAMILIES for format in family.FORMATS}

_MODEL_FILES: Final = ("config.json", "tokenizer.json")

_ADVICE: Final = "Give the model's folder or its chat template, or declare a format."
_SHORTEST_HINT: Final = 5
"""A shorter name is one letter away from too many other words."""

_formats: dict[str, Format] = {}
"""Those that were registered, which outrank the built-in ones."""
_plugins_loaded = False


def _known() -> dict[str, Format]:
    """Every format by its name, the later registered last."""
    _load_plugins()
    return {name: f for name, f in _BUILT_IN.items() if name not in _formats} | _formats


def _tables() -> Iterator[Table]:
    for format in all_formats():
        known = format.dialects
        for dialect in (known.default, *known.by_model.values()) if known else (None,):
            yield format.in_dialect(dialect).table


table_sources.append(_tables)


def register(*formats: Format) -> None:
    """Make formats known by name and by model id. Later ones win where both would match."""
    for format in formats:
        if not isinstance(format, Format):
            raise UsageError(f"register takes Format objects, not {type(format).__name__}")
        _formats.pop(format.name, None)
        _formats[format.name] = format
    _by_name.cache_clear()
    format_by_id.cache_clear()


def _load_plugins() -> None:
    """Register the formats that other packages offer through the entry point `unspool.formats`."""
    global _plugins_loaded
    if _plugins_loaded:
        return
    _plugins_loaded = True  # first, since a plugin may look up a format as it is imported
    from importlib.metadata import entry_points

    for entry in entry_points(group="unspool.formats"):
        try:
            loaded = entry.load()
            register(*([loaded] if isinstance(loaded, Format) else loaded))
        except Exception as error:  # one broken package must not take the other formats with it
            warnings.warn(f"the format {entry.value} cannot be loaded: {error!r}", stacklevel=2)


def is_shadow(format: Format) -> bool:
    """Whether the name of `format` stands for another format."""
    return _known().get(format.name, format) != format


def is_built_in(format: Format) -> bool:
    found = _BUILT_IN.get(format.name)
    return found is format or found == format


def all_formats() -> list[Format]:
    return sorted(_known().values(), key=lambda format: format.name)


def named_format(name: str) -> Format | None:
    """The format that has this name, or that this file of `Format.to_json` declares."""
    if name.lower().endswith(".json") and not name.endswith(_MODEL_FILES):
        try:
            return _declared(Path(name).expanduser().read_bytes())
        except (OSError, UsageError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise UsageError(f"the format in {name} cannot be read: {cause}") from None
    return _by_name(name)


_declared = lru_cache(maxsize=32)(Format.from_json)


@lru_cache(maxsize=256)
def _by_name(name: str) -> Format | None:
    return _known().get(name) or _known().get(name.lower())


@lru_cache(maxsize=256)
def format_by_id(model: str) -> Format | str:
    """The format, or else a sentence for the caller. That takes long to write, so it is kept."""
    known = _known()
    parts = [part for part in re.split(r"[/\\]", re.sub("[_ :]", "-", model.lower())) if part]
    meant = misspelt_format(parts[-1]) if parts else None
    # A slip in a variant's name must not quietly choose the rest of its family.
    is_a_slip = meant is not None and "_" in model and len(parts) == 1
    if not is_a_slip and (format := _matching(parts, list(known.values()))):
        return format
    hint = f"Did you mean {meant!r}?" if meant else _ADVICE
    return f"no format is known for {model!r}. {hint} Formats: {', '.join(sorted(known))}"


def misspelt_format(text: str) -> str | None:
    """The name of the format that `text` is one slip away from, if any."""
    return next((name for name in _known() if _is_misspelt(text, name)), None)


def _matching(parts: list[str], formats: list[Format]) -> Format | None:
    """The last part of a path says most, and a derived model names its base first."""
    for part in reversed(parts):
        matches = [
            (found.start(), rank, format)
            for rank, format in enumerate(reversed(formats))
            for pattern in (*format.models, *_own_name(format, part is parts[-1]))
            if (found := re.search(rf"(?<![a-z0-9])(?:{pattern})", part))
        ]
        if matches:
            return min(matches, key=lambda match: match[:2])[2]
    return None


def _is_misspelt(text: str, name: str) -> bool:
    """Whether one slip of a finger turns `name` into `text`. Another version is no slip."""
    typed, right = (re.sub("[^a-z0-9]", "", word.lower()) for word in (text, name))
    if typed == right or len(right) < _SHORTEST_HINT or _version(text) != _version(name):
        return False
    swaps = (right[:i] + right[i + 1] + right[i] + right[i + 2 :] for i in range(len(right) - 1))
    return typed in swaps or regex.fullmatch(f"(?:{right}){{e<=1}}", typed) is not None


def _version(text: str) -> list[str]:
    """The numbers and sizes in `text`, with a digit that was struck twice taken once."""
    return re.findall(r"[0-9]+(?:[bkmt]\b)?", re.sub(r"([0-9])\1", r"\1", text))


def _own_name(format: Format, is_last_part: bool) -> list[str]:
    """Earlier in an id, a format's name is more likely that of an organisation."""
    return [f"^{re.escape(format.name.replace('_', '-'))}$"] if is_last_part else []
