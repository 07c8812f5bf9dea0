"""Chooses a model's format from its name and its chat template.

1. A format that is named, or given as an object or a file, is used whatever the template says.
2. If the template is at hand, it decides. The model's id only says what to expect.
3. Otherwise a known id decides, so it never causes a download.
4. Otherwise the template is fetched from the hub.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import Any, Final, Literal, NamedTuple

from unspool.events import UsageError
from unspool.extras import needs_extra
from unspool.formats.learning.learner import learn
from unspool.formats.parts.format import Format
from unspool.formats.registry import format_by_id, named_format
from unspool.prompts.model_files import ModelFiles, TemplateSource, find_files
from unspool.tokenizers.load import is_hub_id

NO_TEMPLATE: Final = (
    "this format needs the model's chat template: give template= (--template), "
    "or a tokenizer or model whose folder has one"
)


class Choice(NamedTuple):
    format: Format
    why: str
    """A sentence for the person who asks."""
    files: ModelFiles
    hub_id: str | None = None
    """Where a template might still be fetched, if the id alone decided."""


def format_for(model: str | os.PathLike[str] | Format) -> Format:
    """The format that a name, a model's id or folder, or a file of `Format.to_json` stands for.

    It downloads nothing. For a model on the hub that is not known by its id, see `learn_format`.
    """
    return choose_format(model, download="never").format


def learn_format(template: TemplateSource, tokenizer: Any = None) -> Format:
    """The format that a chat template writes. It raises `UsageError` if that cannot be learned.

    Args:
        template: Jinja text, its file, or a model's folder or hub id.
        tokenizer: Shows which markers are control tokens, and which tokens end a turn.
    """
    if isinstance(template, str) and _is_on_the_hub(template):
        files = find_files(template, tokenizer, None)
    else:
        files = find_files(None, tokenizer, template)
    if files.template is None:
        raise UsageError(NO_TEMPLATE)
    return learn(files.template, files.controls).format


def choose_format(
    model: str | os.PathLike[str] | Format,
    tokenizer: Any = None,
    template: TemplateSource | None = None,
    download: Literal["never", "if unknown", "always"] = "if unknown",
) -> Choice:
    """`download` says when a hub id's files are fetched, if no template is at hand."""
    if isinstance(model, Format):
        return Choice(model, "It was given.", find_files(None, tokenizer, template))
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"model must be a name, an id or a Format, not {type(model).__name__}")
    name = os.fspath(model)
    if (format := named_format(name)) is not None:
        return Choice(format, "It was named.", find_files(None, tokenizer, template))
    is_folder = os.path.isdir(os.path.expanduser(name))
    files = find_files(name if is_folder else None, tokenizer, template)
    if files.template is None and template is not None:
        raise UsageError(NO_TEMPLATE)
    by_id = format_by_id(name)
    expected = by_id if isinstance(by_id, Format) else None
    if expected is None and files.template is None:
        if download == "never" or not _is_on_the_hub(name):
            raise UsageError(by_id)
        try:
            files = find_files(name, tokenizer, None)
        except UsageError as error:
            raise UsageError(f"{by_id}. Its template was not found: {error}") from None
    if files.template is None and download == "always":
        files = find_files(name, tokenizer, None)
    if files.template is None:
        if expected is None:
            raise UsageError(NO_TEMPLATE)
        why = "The model's id is known, and no template is at hand."
        return Choice(expected, why, files, None if is_folder or download == "never" else name)
    with needs_extra("templates"):
        import_module("jinja2")  # or the id would decide, whatever the template says
    try:
        return Choice(*learn(files.template, files.controls, expected), files)
    except UsageError:
        if expected is None or not _agrees(files.template.source, expected):
            raise
        return Choice(expected, "The model's id is known. Its template shows no sound call.", files)


def _agrees(source: str, format: Format) -> bool:
    """Whether a template that cannot be learned from has the format's own calls, or none."""
    entries = format.calls.entries() if format.calls else []
    markers = (text for rule in entries for text in rule.terminal.telltales)
    return "tool_call" not in source or any(text in source for text in markers)


def _is_on_the_hub(name: str) -> bool:
    """Whether it is written as owner/model, and is no path into a folder that is here."""
    return "/" in name and bool(is_hub_id(name)) and not Path(name).parent.exists()
