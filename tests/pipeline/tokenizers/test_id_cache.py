"""Remembered ids are the same ids, and the memory is bounded."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.vocabularies import byte_level, kimi
from unspool.tokenizers.adapt import tokenizer_of
from unspool.tokenizers.id_cache import IdCache
from unspool.tokenizers.tiktoken_model import in_blocks

MARKERS = ("<|im_end|>", "<think>", "<think>>", "<<think>")
texts = st.lists(st.sampled_from([*MARKERS, "<", ">", " ", "\n", "the", "é"])).map("".join)


@given(texts)
def test_stretches_give_the_ids_of_the_whole(text):
    backend = byte_level(MARKERS)
    expected = backend.encode(text, add_special_tokens=False).ids
    assert [tokenizer_of(backend).encode(text) for _ in range(2)] == [expected] * 2


@given(texts)
def test_so_they_do_with_tiktoken(text):
    tokenizer = kimi("kimi_k2")
    expected = tokenizer._encoding.encode(text, allowed_special="all")
    assert [tokenizer.encode(text) for _ in range(2)] == [expected] * 2


@pytest.mark.parametrize("lead", [0, 1, 12_499, 12_501])
@pytest.mark.parametrize(("length", "cuts"), [(25_000, 0), (25_001, 1), (50_001, 2)])
def test_a_long_run_is_cut_wherever_it_begins(lead, length, cuts):
    text = " " * lead + "x" * length + " y"
    blocks = list(in_blocks(text))
    assert ("".join(blocks), len(blocks)) == (text, cuts + 1)


def test_the_text_used_longest_ago_is_dropped():
    cache, asked = IdCache(capacity=1100), []

    def encode(text):
        asked.append(text)
        return [ord(text)]

    assert [list(cache.ids_of(text, encode)) for text in "abcdaeab"] == [
        [ord(t)] for t in "abcdaeab"
    ]
    assert "".join(asked) == "abcdeb"
    pickle.loads(pickle.dumps(cache)).ids_of("a", encode)
    assert asked[-1] == "a"
