"""Chooses a model's format from its name and its chat template.

1. A format that is named, or given as an object or a file, is used whatever the template says.
2. If the template is at hand, it decides. The model's id only says what to expect.
3. Otherwise a known id decides, so it never causes a download.
4. Otherwise the template is fetched from the hub.
"""

import os
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final, NamedTuple

from unspool.events import UsageError
from unspool.formats.parts.format import Format
from unspool.formats.registry import format_by_id, named_format
from unspool.prompts.prompt import Template
from unspool.prompts.templates import TemplateSource, find_template
from unspool.tokenizers.adapt import vocabulary_of
from unspool.tokenizers.load import is_hub_id
from unspool.tokenizers.tokenizer import Tokenizer

_TEMPLATE_FILES: Final = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")


class Choice(NamedTuple):
    format: Format
    why: str
    """A sentence for the person who asks."""


def format_for(model: str | os.PathLike[str] | Format) -> Format:
    """The format that a name, a model's id or folder, or a file of `Format.to_json` stands for.

    It downloads nothing. For a model on the hub that is not known by its id, see `learn_format`.
    """
    return choose_format(model, download=False).format


def learn_format(template: TemplateSource, tokenizer: Any = None) -> Format:
    """The format that a chat template writes. It raises `UsageError` if that cannot be learned.

    Args:
        template: Jinja text, its file, or a model's folder or hub id.
        tokenizer: Shows which markers are control tokens, and which tokens end a turn.
    """
    if not isinstance(template, str | os.PathLike):
        raise UsageError(f"template must be text or a path, not {type(template).__name__}")
    own = _with_settings(tokenizer)
    if isinstance(template, str) and _is_on_the_hub(template):
        return _learned(find_template(None, own, template), own, None).format
    return _learned(find_template(template, own, None), own, None).format


def choose_format(
    model: str | os.PathLike[str] | Format,
    tokenizer: Any = None,
    template: TemplateSource | None = None,
    download: bool = True,
) -> Choice:
    if isinstance(model, Format):
        return Choice(model, "It was given.")
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"model must be a name, an id or a Format, not {type(model).__name__}")
    name = os.fspath(model)
    if (format := named_format(name)) is not None:
        return Choice(format, "It was named.")
    expected: Format | None = None
    try:
        expected = format_by_id(name)
    except UsageError as error:
        unknown = error

    own = _with_settings(tokenizer)
    may_lack_one = template is None  # unlike `template=`, a model's folder need hold no template
    if template is None and not (own is not None and own.config.get("chat_template")):
        template = _folder_with_template(name)
        if template is None and expected is not None:
            return Choice(expected, "The model's id is known, and no template is at hand.")
        if template is None:
            if not (download and _is_on_the_hub(name)):
                raise unknown
            try:
                return _learned_once(None, (), name, own, None)
            except _NoTemplate as error:
                raise UsageError(f"{unknown}. Its template was not found: {error}") from None
    if expected is not None and find_spec("jinja2") is None:
        return Choice(expected, "The model's id is known. To read its template takes Jinja.")
    source = template if template is None or isinstance(template, str) else Path(template)
    return _learned_once(source, _stamp(source), None, own, expected, may_lack_one)


class _NoTemplate(UsageError):
    pass


@lru_cache(maxsize=64)
def _learned_once(
    source: str | Path | None,
    stamp: tuple[int, ...],
    hub_id: str | None,
    tokenizer: Tokenizer | None,
    expected: Format | None,
    may_lack_one: bool = False,
) -> Choice:
    """A server comes here for each request. `stamp` changes when the template's files do."""
    try:
        template = find_template(source, tokenizer, hub_id)
    except UsageError as error:
        if expected is not None and source is not None and may_lack_one:
            return Choice(expected, "The model's id is known, and its folder has no template.")
        raise _NoTemplate(str(error)) if hub_id else error from None
    try:
        return _learned(template, tokenizer, expected)
    except UsageError:
        if expected is None or not _agrees(template.source, expected):
            raise
        return Choice(expected, "The model's id is known. Its template shows no sound call.")


def _agrees(source: str, format: Format) -> bool:
    """Whether a template that cannot be learned from has the format's own calls, or none."""
    entries = format.calls.entries() if format.calls else []
    markers = (text for rule in entries for text in rule.terminal.telltales)
    return "tool_call" not in source or any(text in source for text in markers)


def _learned(template: Template, tokenizer: Tokenizer | None, expected: Format | None) -> Choice:
    from unspool.formats.learning.learner import learn  # it is built from the parts of this package

    controls = frozenset(() if tokenizer is None else tokenizer.controls)
    return Choice(*learn(template, controls, expected))


def _folder_with_template(name: str) -> str | None:
    folder = os.path.expanduser(name)
    has_one = os.path.isdir(folder) and any(
        os.path.isfile(os.path.join(folder, file)) for file in _TEMPLATE_FILES
    )
    return folder if has_one else None


def _stamp(source: TemplateSource | None) -> tuple[int, ...]:
    if source is None or (isinstance(source, str) and "{" in source):
        return ()
    path, found = Path(source).expanduser(), []
    for file in (path, *(path / name for name in _TEMPLATE_FILES)):
        with suppress(OSError, ValueError):
            status = file.stat()
            found += [status.st_mtime_ns, status.st_size]
    return tuple(found)


def _with_settings(tokenizer: Any) -> Tokenizer | None:
    """The tokenizer, unless it is a bare vocabulary, such as a recording's."""
    vocabulary = None if tokenizer is None else vocabulary_of(tokenizer)
    return vocabulary if isinstance(vocabulary, Tokenizer) else None


def _is_on_the_hub(name: str) -> bool:
    """Whether it is written as owner/model, and is no path into a folder that is here."""
    return "/" in name and bool(is_hub_id(name)) and not Path(name).parent.exists()
