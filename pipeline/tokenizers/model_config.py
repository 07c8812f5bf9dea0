"""Reads the settings that lie beside a model's vocabulary: its chat templates and end tokens."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

ReadFile = Callable[[str], bytes | None]
"""Reads one of a model's files by name, or gives None if there is none."""


class _AddedToken(msgspec.Struct):
    id: int
    content: str


class _TokenizerFile(msgspec.Struct):
    """The one part of `tokenizer.json` that is wanted here. Skipping the rest is quick."""

    added_tokens: list[_AddedToken] = []


def read_settings(read: ReadFile) -> dict[str, Any]:
    """`tokenizer_config.json`, with the chat templates that are in files of their own."""
    config = _read_object(read, "tokenizer_config.json") | sampling_settings(read)
    if "added_tokens_decoder" not in config:  # the older layout, as transformers tells it
        config |= _read_object(read, "special_tokens_map.json")
    if (template := read("chat_template.jinja")) is not None:
        config["chat_template"] = template.decode("utf-8-sig")
    elif not config.get("chat_template") and (older := _read_object(read, "chat_template.json")):
        # Models that see images used to keep the template with their processor.
        config["chat_template"] = older.get("chat_template")
    # Of the named templates, only this one is ever chosen over the default.
    if (for_tools := read("additional_chat_templates/tool_use.jinja")) is not None:
        named = _by_name(config.get("chat_template"))
        config["chat_template"] = named | {"tool_use": for_tools.decode("utf-8-sig")}
    return config


def _by_name(templates: Any) -> dict[str, str]:
    if isinstance(templates, list):
        return {entry["name"]: entry["template"] for entry in templates}
    return {"default": templates} if isinstance(templates, str) else dict(templates or {})


def token_in(config: Mapping[str, Any], name: str) -> str | None:
    """A setting such as `eos_token`, which is either text or an object that has the text."""
    token = config.get(name)
    return (token.get("content") if isinstance(token, dict) else token) or None


def special_tokens(config: Mapping[str, Any]) -> dict[str, str]:
    """The tokens that a template may refer to by name, such as `bos_token` or `image_token`."""
    named = {name: value for name, value in config.items() if name.endswith("_token")}
    for group in ("extra_special_tokens", "model_specific_special_tokens"):
        if isinstance(config.get(group), dict):
            named |= config[group]
    return {name: token for name in named if isinstance(token := token_in(named, name), str)}


def end_ids(read: ReadFile) -> list[int]:
    """The ids at which `generation_config.json` ends a turn."""
    named = _read_object(read, "generation_config.json").get("eos_token_id")
    ids = named if isinstance(named, list) else [named]
    return list(dict.fromkeys(token_id for token_id in ids if type(token_id) is int))


def sampling_settings(read: ReadFile) -> dict[str, Any]:
    """The `sampling_defaults` for a model's settings, if `generation_config.json` has any."""
    config = _read_object(read, "generation_config.json")
    names = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
    found = {name: config[name] for name in names if type(config.get(name)) in (int, float)}
    return {"sampling_defaults": found} if found else {}


def listed_spellings(
    read: ReadFile, config: Mapping[str, Any], wanted: Sequence[int]
) -> dict[int, str]:
    """Added tokens by id, found without building the tokenizer."""
    added = config.get("added_tokens_decoder") or {}
    spellings = {int(token_id): token["content"] for token_id, token in added.items()}
    if not spellings.keys() >= set(wanted) and (data := read("tokenizer.json")) is not None:
        try:
            file = msgspec.json.decode(data.decode("utf-8-sig"), type=_TokenizerFile)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return spellings  # a clone without its large files still has a usable template
        spellings |= {token.id: token.content for token in file.added_tokens}
    return spellings


def _read_object(read: ReadFile, name: str) -> dict[str, Any]:
    try:
        value = json.loads(read(name) or "{}")
    except ValueError as error:
        raise ValueError(f"{name} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{name} must hold a JSON object")
    return value
