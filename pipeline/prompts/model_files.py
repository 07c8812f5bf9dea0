"""The one place where a model's tokenizer and chat template are looked for."""

import json
import os
import re
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Final

from unspool.events import UnspoolError, UsageError
from unspool.prompts.prompt import Template
from unspool.requests.chat_request import Json
from unspool.stages.lexing.vocabulary import Vocabulary
from unspool.tokenizers.adapt import vocabulary_of
from unspool.tokenizers.load import (
    HubOutOfReach,
    file_reader,
    has_tokenizer,
    load_tokenizer,
    read_config,
)
from unspool.tokenizers.tokenizer import Tokenizer

TemplateSource = str | os.PathLike[str]

_TEMPLATE_FILES: Final = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")
_reads_messages = re.compile(r"\{[{%].*\bmessages\b", re.DOTALL).search
_is_wrapped = re.compile(r'(?i)\s*(<!doctype html|<html|\{\\rtf|```|\{\s*"|"\{|\ufeff)').match
"""A web page, a document or JSON may hold a template, but would become part of the prompt."""


class ModelFiles:
    """What the caller gave, and for the rest what `place`, a folder or a hub id, has.

    The template comes from `template`, else from the tokenizer, else from `place`.
    """

    def __init__(
        self,
        place: str | None,
        tokenizer: Vocabulary | TemplateSource | None,
        template: TemplateSource | None,
    ) -> None:
        self.place, self.given_template = place, template
        self.is_local = place is None or os.path.isdir(os.path.expanduser(place))
        self.tokenizer_error: UsageError | None = None
        """Why the tokenizer in `place` cannot be read. Parsing text does not need it."""
        if isinstance(tokenizer, str | os.PathLike):
            tokenizer = load_tokenizer(tokenizer)
        self.vocabulary = tokenizer
        if not self.is_local:
            _ = self.template  # raises, so that a hub that is out of reach is not remembered
        if tokenizer is None and place and (not self.is_local or has_tokenizer(place)):
            try:
                self.vocabulary = load_tokenizer(place)
            except HubOutOfReach:
                raise
            except UnspoolError as error:
                self.tokenizer_error = error if isinstance(error, UsageError) else None

    @cached_property
    def controls(self) -> frozenset[str]:
        """The tokenizer's control tokens. A bare vocabulary, as in a recording, knows too few."""
        return frozenset(self.vocabulary.controls if isinstance(self.vocabulary, Tokenizer) else ())

    @cached_property
    def template(self) -> Template | None:
        given = self.given_template
        config = dict(self.vocabulary.config) if isinstance(self.vocabulary, Tokenizer) else {}
        if _is_jinja(given):
            config["chat_template"] = given
        elif given is not None:
            config |= _from_path(Path(given).expanduser())
        elif not config.get("chat_template") and self.place is not None:
            config |= self._from_place(self.place)
        named = named_template(config, "tool_use") or named_template(config, "default")
        source = named or config.get("chat_template")
        if not isinstance(source, str) or (not source and given is None):
            return None
        for text in (source, named_template(config, "default") or source):
            if "\0" in text or _is_wrapped(text) or not _reads_messages(text):
                problem = "the chat template is not plain Jinja, in UTF-8, that shows `messages`"
                raise UsageError(f"{problem}: it begins {text[:40]!r}")
        return Template(source, config)

    def _from_place(self, place: str) -> Json:
        try:
            config = read_config(file_reader(place))
            if not (self.is_local or config.get("chat_template")):
                raise UsageError(f"{place} has none, or is out of reach")
        except (UnspoolError, ValueError) as error:
            problem = f"the chat template was not found, so give template=: {error}"
            raise UsageError(problem) from None
        return config


def find_files(place: str | None, tokenizer: Any, template: TemplateSource | None) -> ModelFiles:
    """A server may come here for each request, so files are read again only if they change."""
    if template is not None and not isinstance(template, str | os.PathLike):
        raise UsageError(f"template must be text or a path, not {type(template).__name__}")
    if tokenizer is not None and not isinstance(tokenizer, str | os.PathLike):
        tokenizer = vocabulary_of(tokenizer)
        if not isinstance(tokenizer, Tokenizer):  # a bare vocabulary need not be hashable
            return ModelFiles(place, tokenizer, template)
    path = place if template is None else None if _is_jinja(template) else template
    given: Any = template  # a path is hashable, though its type does not say so
    return _read_once(place, tokenizer, given, _stamp(path) if path else ())


@lru_cache(maxsize=32)
def _read_once(place: str | None, tokenizer: Any, template: Any, stamp: object) -> ModelFiles:
    return ModelFiles(place, tokenizer, template)


def _stamp(source: TemplateSource) -> tuple[int, ...]:
    """Numbers that change when a template's file does, or the files in its folder."""
    path, found = os.path.expanduser(source), []
    for file in (path, *(os.path.join(path, name) for name in _TEMPLATE_FILES)):
        with suppress(OSError, ValueError):
            status = os.stat(file)
            found += [status.st_ino, status.st_mtime_ns, status.st_size]
    return tuple(found)


def _is_jinja(template: TemplateSource | None) -> bool:
    return isinstance(template, str) and ("{{" in template or "{%" in template)


def _from_path(path: Path) -> Json:
    try:
        if path.is_dir() or path.name == "tokenizer_config.json":
            return read_config(file_reader(path))
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() != ".json":
            return {"chat_template": text}
        settings = json.loads(text)
        if not (isinstance(settings, dict) and settings.get("chat_template")):
            raise ValueError("it has no field chat_template")
        return settings
    except (OSError, ValueError) as error:
        raise UsageError(f"the template {path} cannot be read: {error}") from None


def named_template(config: Json, name: str) -> Any:
    """One of a model's several templates; None if it has none by that name."""
    source = config.get("chat_template")
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}
    return source.get(name) if isinstance(source, dict) else None
