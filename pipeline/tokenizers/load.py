"""Loads a tokenizer from a model's files. It reads data only, and runs none of the model's code."""

import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Final

from unspool.events import SourceError, UnspoolError, UsageError
from unspool.extras import needs_extra
from unspool.tokenizers.huggingface import FastTokenizer
from unspool.tokenizers.mistral_common import read_tekken
from unspool.tokenizers.model_config import ReadFile, end_ids, listed_spellings, read_settings
from unspool.tokenizers.tiktoken_model import read_tiktoken
from unspool.tokenizers.tokenizer import Tokenizer

is_hub_id = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?").fullmatch
"""The oldest models on the hub have no owner."""


class HubOutOfReach(SourceError):
    """The hub did not say whether it has a file, so no other file may take its place."""


def _read_tokenizer_json(data: bytes, config: Mapping[str, Any]) -> Tokenizer:
    import tokenizers

    return FastTokenizer(tokenizers.Tokenizer.from_str(data.decode("utf-8-sig")), config)


_READERS: Final[dict[str, Callable[[bytes, Mapping[str, Any]], Tokenizer]]] = {
    "tokenizer.json": _read_tokenizer_json,
    "tiktoken.model": read_tiktoken,
    "tekken.json": read_tekken,
}
"""By the name of the file that each reads, in order of preference."""


def load_tokenizer(source: str | os.PathLike[str], *, revision: str | None = None) -> Tokenizer:
    """Read `tokenizer.json`, `tiktoken.model` or `tekken.json`: a file, or a folder or hub id's.

    The first of those that exists is taken. The chat template is the first of
    `additional_chat_templates/tool_use.jinja`, `chat_template.jinja`, `tokenizer_config.json` and
    `chat_template.json`. The tokens at which `generation_config.json` ends a turn are kept as text
    in `config["end_tokens"]`.
    """
    read, path = file_reader(source, revision), Path(source).expanduser()
    readers = _READERS
    if path.is_file() and "tekken" in path.name:
        readers = {path.name: read_tekken}
    try:
        with needs_extra("tokenizers"):
            config = read_settings(read)
            for name, reader in readers.items():
                if (data := read(name)) is not None:
                    tokenizer = reader(data, config)
                    tokenizer.name_end_tokens(end_ids(read))
                    return tokenizer
    except UnspoolError:
        raise
    except Exception as error:  # `tokenizers` raises the bare class
        raise UsageError(f"the tokenizer in {source} cannot be read: {error}") from error
    files = "neither " + " nor ".join(_READERS)
    if path.exists():
        raise UsageError(f"{source} has {files}")
    raise SourceError(
        f"{source} is no folder, and the hub gave {files}: "
        "check the id, your access to the model, and the connection"
    )


def has_tokenizer(folder: str) -> bool:
    return any(Path(folder, name).expanduser().is_file() for name in _READERS)


def read_config(read: ReadFile) -> dict[str, Any]:
    """`tokenizer_config.json`, with `chat_template` and `end_tokens` from the files beside it."""
    config = read_settings(read)
    if ids := end_ids(read):
        spellings = listed_spellings(read, config, ids)
        config["end_tokens"] = [spellings[i] for i in ids if i in spellings]
    return config


def file_reader(source: str | os.PathLike[str], revision: str | None = None) -> ReadFile:
    """A function that reads one of a model's files by name, or gives None if there is none."""
    path = Path(source).expanduser()
    if path.exists():
        return partial(_read_local, path if path.is_dir() else path.parent)
    if not isinstance(source, str) or not is_hub_id(source):
        raise UsageError(f"there is no folder {source}")
    return partial(_read_from_hub, source, revision)


def _read_local(folder: Path, name: str) -> bytes | None:
    return (folder / name).read_bytes() if (folder / name).is_file() else None


def _read_from_hub(repository: str, revision: str | None, name: str) -> bytes | None:
    with needs_extra("tokenizers"):
        from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    try:
        return Path(hf_hub_download(repository, name, revision=revision)).read_bytes()
    except errors.LocalEntryNotFoundError as error:
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        known_absent = try_to_load_from_cache(repository, name, revision=revision) is not None
        # A mirror's 404 lacks the hub's own header. Offline, the cache is all that there is.
        if status == 404 or known_absent or constants.HF_HUB_OFFLINE:
            return None
        raise HubOutOfReach(
            f"the hub is out of reach for {name} of {repository} ({status or error.__cause__}): "
            "try again, or set HF_HUB_OFFLINE=1 to use only what has been downloaded"
        ) from error
    except errors.EntryNotFoundError:
        return None
    except Exception as error:
        cause = str(error).strip().splitlines()[0]
        raise HubOutOfReach(
            f"{repository} is no folder, and the hub refused it: {cause}"
        ) from error


def files_at_hand(name_or_path: str) -> ReadFile:
    """As `file_reader`, but of a hub repository only what has been downloaded already."""
    if Path(name_or_path).expanduser().exists():
        return file_reader(name_or_path)

    def read(name: str) -> bytes | None:
        if not is_hub_id(name_or_path):
            return None
        with needs_extra("tokenizers"):
            from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(name_or_path, name)
        return Path(path).read_bytes() if isinstance(path, str) else None

    return read
