"""Real tokenizers for the tests."""

from functools import cache

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

import unspool
from support import reference
from unspool.tokenizers.adapt import tokenizer_of

_CORPUS = [
    'The weather in Paris is fine, so x < 3. {"city": "Paris", "days": 3} think response',
    'call tool="get_weather" index="1" argument key="city" type="string" functions.get_weather:0',
] * 5


@cache
def byte_level(markers):
    """A small `tokenizers` vocabulary, with each marker added as one token."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(_CORPUS, trainer)
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in markers])
    return tokenizer


@cache
def stand_in(model):
    """A tokenizer that has a format's control tokens."""
    format = unspool.formats.format_for(model)
    absent = {"<|tool_call_section_begin|>", "<|tool_call_section_end|>"}
    return tokenizer_of(byte_level((*sorted(format.table.tokens - absent), *format.unspoken)))


@cache
def kimi(name):
    return unspool.load_tokenizer(reference(f"tokenizers/{name}"))


def encode(tokenizer, parts):
    """Ids for text in which a part `{"ordinary": ...}` is spelled with ordinary tokens."""
    ids = []
    for part in [parts] if isinstance(parts, str) else parts:
        ordinary = isinstance(part, dict)
        ids += tokenizer.encode(part["ordinary"] if ordinary else part, controls=not ordinary)
    return ids
