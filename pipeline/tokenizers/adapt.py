"""Takes whatever tokenizer the caller has, and does the work for each only once."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from unspool.events import UsageError
from unspool.identity_cache import once_per_object
from unspool.stages.lexing.vocabulary import Vocabulary
from unspool.tokenizers.huggingface import FastTokenizer, SlowTokenizer
from unspool.tokenizers.load import file_reader, files_at_hand
from unspool.tokenizers.mistral_common import adapt_mistral, folder_of, mistral_core
from unspool.tokenizers.model_config import end_ids, read_settings, sampling_settings
from unspool.tokenizers.tiktoken_model import TiktokenTokenizer
from unspool.tokenizers.tokenizer import Tokenizer


@once_per_object
def vocabulary_of(tokenizer: Any) -> Vocabulary:
    return tokenizer if isinstance(tokenizer, Vocabulary) else tokenizer_of(tokenizer)


@once_per_object
def tokenizer_of(tokenizer: Any) -> Tokenizer:
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    if (core := mistral_core(tokenizer)) is not None:
        origin = folder_of(core)
        adapted = adapt_mistral(core, _settings_in(origin))
    else:
        origin = getattr(tokenizer, "name_or_path", None)
        adapted = _adapt(tokenizer)
    if origin:
        # `transformers` keeps the end tokens with the model, not with its tokenizer.
        with suppress(OSError, ValueError):
            read = files_at_hand(str(origin))
            adapted.name_end_tokens(end_ids(read))
            adapted.config = {**adapted.config, **sampling_settings(read)}
    return adapted


def _settings_in(folder: Path | None) -> dict[str, Any]:
    """Mistral's objects hold no chat template, though their folder may."""
    with suppress(OSError, ValueError):
        return {} if folder is None else read_settings(file_reader(folder))
    return {}


def _adapt(tokenizer: Any) -> Tokenizer:
    if hasattr(tokenizer, "id_to_token") or hasattr(tokenizer, "piece_normalizer"):
        return FastTokenizer(tokenizer, {})
    names = {"chat_template", "bos_token", "eos_token", "pad_token", "unk_token"}
    names.update(getattr(tokenizer, "special_tokens_map", ()))
    config = {name: value for name in names if (value := getattr(tokenizer, name, None))}
    if hasattr(tokenizer, "backend_tokenizer"):
        return FastTokenizer(tokenizer.backend_tokenizer, config)
    for encoding in (tokenizer, getattr(tokenizer, "model", None)):
        if hasattr(encoding, "encode_ordinary"):
            return TiktokenTokenizer(encoding, config)
    if hasattr(tokenizer, "added_tokens_decoder"):
        return SlowTokenizer(tokenizer, config)
    raise UsageError(
        "tokenizer must come from transformers, tokenizers, tiktoken, mistral-common or "
        f"unspool.load_tokenizer(folder_or_hub_id), not be a {type(tokenizer).__name__}"
    )
