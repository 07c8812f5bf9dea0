"""A `tokenizer.json` alone, so that this runs with `tokenizers` both before and from version 1."""

import json
import pickle

import pytest
import tokenizers

import unspool
from unspool.tokenizers.adapt import tokenizer_of

FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip"), False)


@pytest.mark.parametrize("normalized", [False, True])
def test_a_file_and_the_librarys_objects_encode_alike(tmp_path, normalized):
    words = {word: i for i, word in enumerate("▁a<s>")}
    space = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    data = {
        "version": "1.0",
        "added_tokens": [
            {"id": 5, "content": "<s>", "special": True, "normalized": normalized, **FLAGS}
        ],
        "normalizer": {
            "type": "Sequence",
            "normalizers": [{"type": "Prepend", "prepend": "▁"}, space],
        },
        "model": {"type": "BPE", "vocab": words, "merges": []},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(data))
    theirs = tokenizers.Tokenizer.from_str(json.dumps(data))
    compiled = theirs.compile() if hasattr(theirs, "compile") else theirs
    loaded = unspool.load_tokenizer(tmp_path)
    for ours in map(tokenizer_of, (loaded, pickle.loads(pickle.dumps(loaded)), theirs, compiled)):
        assert ours.controls == {"<s>": 5}
        expected = compiled.encode("<s>a<s>").ids
        assert ours.encode("<s>a<s>") == expected
        assert ours.encode_parts([("<s>a", True), ("<s>", True)]) == expected
        assert ours.encode_parts([("<s>", True), ("<s>", False)])[-3:] == [2, 3, 4]
