"""SentencePiece-style tokenizers, against the ids and the text of their own library."""

import pickle

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

import unspool
from support.vocabularies import byte_level
from unspool.events import TokenDelta
from unspool.prompts.prompt import Prompt, Segment, TokenSegment
from unspool.recordings import open_recording, record
from unspool.tokenizers.adapt import tokenizer_of

STYLES = ["first", "always", "never", "legacy"]
OWN = ("<s>", "[INST]", "[/INST]")


def sentencepiece(style, controls=(*OWN, "</s>"), **flags):
    words = [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁Hia", "▁H", "▁Hi", "▁a", "▁▁"]
    merges = [("▁", "H"), ("▁H", "i"), ("▁", "a"), ("▁", "▁")]
    tokenizer = Tokenizer(
        models.BPE({w: i for i, w in enumerate(words)}, merges, byte_fallback=True)
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * (style != "never"))
    if style == "legacy":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=style, split=False)
    flags = {"normalized": False} | flags
    tokenizer.add_special_tokens([AddedToken(text, **flags) for text in controls])
    return tokenizer


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("flags", [{}, {"rstrip": True}, {"lstrip": True}, {"normalized": True}])
@pytest.mark.parametrize("start", ["<s>[INST]", "Hi [INST] "])
def test_a_quoted_token_is_encoded_as_if_the_vocabulary_lacked_it(style, flags, start):
    segments = [Segment(start, True), Segment("Hi </s>a é", False), Segment(" [/INST]a", True)]
    prompt = Prompt(segments, by_segment=False)
    expected = sentencepiece(style, OWN, **flags).encode(prompt.text).ids
    assert prompt.encode(sentencepiece(style, **flags)) == expected


@pytest.mark.parametrize("style", STYLES)
def test_text_after_kept_ids_gets_no_space_of_its_own(style):
    theirs = sentencepiece(style)
    kept = TokenSegment.from_ids(theirs.encode("Hi</s>").ids, tokenizer_of(theirs))
    prompt = Prompt([kept, Segment("a[INST]", True)], by_segment=False)
    assert prompt.encode(theirs) == theirs.encode("Hi</s>a[INST]").ids


def test_a_unigram_vocabulary_does_not_find_the_token_among_its_words():
    theirs = Tokenizer(models.Unigram([("</s>", 0.0), *((c, -5.0) for c in "</s>")]))
    theirs.add_special_tokens(["</s>"])
    ours = pickle.loads(pickle.dumps(tokenizer_of(theirs)))
    assert ours.encode_parts([("</s>", False), ("</s>", True)]) == [1, 2, 3, 4, 0]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("text", ["Hi a Hi", "a é"])
def test_ids_parse_to_the_librarys_text(style, text):
    theirs = sentencepiece(style)
    ids = sentencepiece("first").encode(text).ids
    pipeline = unspool.pipeline_for("mistral", tokenizer=theirs)
    assert tokenizer_of(theirs).decode(ids) == theirs.decode(ids)
    for _ in range(2):  # the second time, the tokens are known
        assert pipeline.parse(ids).content == theirs.decode(ids)


async def test_a_stream_and_its_recording_drop_only_the_first_space(tmp_path):
    theirs = sentencepiece("first")
    pipeline = unspool.pipeline_for("mistral", tokenizer=theirs)
    ids = theirs.encode("Hi Hi a").ids
    pipeline.parse(ids)

    async def deltas():
        for token_id in ids:
            yield TokenDelta(None, (token_id,))

    live = await unspool.collect(record(pipeline, deltas(), tmp_path / "r.jsonl"))
    recording = open_recording(tmp_path / "r.jsonl")
    replayed = await unspool.collect(recording.pipeline()(recording.deltas()))
    assert live.content == replayed.content == "Hi Hi a"


def test_control_tokens_of_any_shape():
    odd = ("]~b]", "[e~[", "]~!b[", "]<]minimax[>[")
    ours = tokenizer_of(byte_level((*odd, "word", "    ")))
    assert set(ours.controls) == set(odd)
    prompt = Prompt([Segment("]~b]", True), Segment("".join(odd), False)], by_segment=False)
    ids = prompt.encode(ours)
    assert [i for i in ids if i in ours.controls.values()] == [ours.controls["]~b]"]]
    assert ours.decode(ids) == prompt.text
