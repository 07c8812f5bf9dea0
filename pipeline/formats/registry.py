"""Finds a format by its name or by a model's id."""

import difflib
import os
import re
import warnings
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Final

from unspool.events import UsageError
from unspool.syntax.format import Format

_FAMILIES: Final = (
    *("deepseek", "gemma", "glm", "harmony", "hunyuan"),
    *("kimi_k2", "kimi_k3", "llama", "mistral", "qwen"),
)
"""The modules beside this one. Each has its declarations in `FORMATS`."""

_MODEL_FILES: Final = ("config.json", "tokenizer.json")

_formats: dict[str, Format] = {}
"""Those that were registered, which outrank the built-in ones."""
_plugins_loaded = False


@cache
def _built_in() -> dict[str, Format]:
    modules = (import_module(f"{__package__}.{family}") for family in _FAMILIES)
    return {format.name: format for module in modules for format in module.FORMATS}


def _known() -> dict[str, Format]:
    """Every format by its name, the later registered last."""
    _load_plugins()
    return {name: f for name, f in _built_in().items() if name not in _formats} | _formats


def register(*formats: Format) -> None:
    """Make formats known by name and by model id. Later ones win where both would match."""
    for format in formats:
        if not isinstance(format, Format):
            raise UsageError(f"register takes Format objects, not {type(format).__name__}")
        _formats.pop(format.name, None)
        _formats[format.name] = format
    _find.cache_clear()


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
    found = _built_in().get(format.name)
    return found is format or found == format


def all_formats() -> list[Format]:
    return sorted(_known().values(), key=lambda format: format.name)


def format_for(model: str | os.PathLike[str] | Format) -> Format:
    """The format that a name, a model's id or path, or a file of `Format.to_json` stands for."""
    if isinstance(model, Format):
        return model
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"model must be a name, an id or a Format, not {type(model).__name__}")
    name = os.fspath(model)
    if name.lower().endswith(".json") and not name.endswith(_MODEL_FILES):
        try:
            return _declared(Path(name).expanduser().read_bytes())
        except (OSError, UsageError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise UsageError(f"the format in {name} cannot be read: {cause}") from None
    return _find(name)


_declared = lru_cache(maxsize=32)(Format.from_json)


@lru_cache(maxsize=256)
def _find(model: str) -> Format:
    known = _known()
    if model in known:
        return known[model]
    parts = [part for part in re.split(r"[/\\]", re.sub("[_ :]", "-", model.lower())) if part]
    names = sorted(known)
    wanted = parts[-1].replace("-", "_") if parts else ""
    # The last part of a path says most, and a derived model names its base first.
    for part in reversed(parts):
        matches = [
            (found.start(), rank, format)
            for rank, format in enumerate(reversed(known.values()))
            for pattern in (*format.models, *_own_name(format, part is parts[-1]))
            if (found := re.search(rf"(?<![a-z0-9])(?:{pattern})", part))
        ]
        if matches:
            format = min(matches, key=lambda match: match[:2])[2]
            # A slip in a variant's name must not quietly choose the rest of its family.
            meant = difflib.get_close_matches(model, names, n=1, cutoff=0.92)
            if meant in ([], [format.name]) or len(meant[0]) <= len(format.name):
                return format
            break
    nearest = difflib.get_close_matches(wanted, names, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise UsageError(f"no format is known for {model!r}.{hint} Formats: {', '.join(names)}")


def _own_name(format: Format, is_last_part: bool) -> list[str]:
    """Earlier in an id, a format's name is more likely that of an organisation."""
    return [f"^{re.escape(format.name.replace('_', '-'))}$"] if is_last_part else []
