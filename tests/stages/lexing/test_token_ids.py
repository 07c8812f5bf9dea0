"""What token ids add: look-alikes, detokenizing, spans and usage."""

import itertools
import tracemalloc

import pytest

import unspool
from support.promises import check_any_ids, everything_in
from support.strategies import FORMATS
from support.streams import calls_of, codes_of, deliveries, frames_of, groups, message_of, with_text
from support.vocabularies import encode, kimi, stand_in
from unspool import Code, ContentDelta, Logprobs, TokenDelta, Usage, UsageError

QUOTING = ["a ", {"ordinary": "</think>"}, " b</think>c"]
K2 = stand_in("kimi_k2")


@pytest.mark.parametrize("lag", range(0, 24, 3))
def test_a_look_alike_stays_text_however_far_the_text_lags(lag):
    deltas = with_text(K2, groups(encode(K2, QUOTING), 2), lag)
    message = message_of("kimi_k2", deltas, tokenizer=K2)
    assert (message.reasoning, message.content) == ("a </think> b", "c")


@pytest.mark.parametrize("options", [{}, {"tokenizer": K2, "constrained": True}])
def test_spelling_decides_without_a_tokenizer_or_under_a_grammar(options):
    deltas = with_text(K2, groups(encode(K2, ["a", {"ordinary": "</think>"}, "b</think>c"]), 1))
    assert message_of("kimi_k2", deltas, **options).reasoning == "a"


def test_spelling_decides_where_ids_are_missing():
    deltas = [
        TokenDelta("a", K2.encode("a")),
        "</thi",
        "nk>",
        TokenDelta("東", K2.encode("東")[-1:]),
    ]
    message = message_of("kimi_k2", deltas, tokenizer=K2)
    assert (message.reasoning, message.content) == ("a", "東")


def test_an_ordinary_bracket_is_not_held_where_only_control_tokens_begin_markers():
    tokenizer = stand_in("kimi_k3")
    deltas = with_text(tokenizer, groups(tokenizer.encode("a<"), 1))
    frames = frames_of("kimi_k3", deltas, tokenizer=tokenizer, thinking=False)
    assert frames[1] == [ContentDelta("<")]


def test_stripped_control_tokens_are_named_where_the_ids_spell_other_text():
    delta = TokenDelta("aB", K2.encode("a</think>b"))
    assert Code.STRIPPED_TOKENS in codes_of(message_of("kimi_k2", [delta], tokenizer=K2))


@pytest.mark.parametrize("stop", ["<|im_end|>", "[EOS]"])
@pytest.mark.parametrize("text", [None, "hi"])
def test_the_stop_token_is_framing_whether_or_not_the_text_has_it(stop, text):
    ids = K2.encode("hi" + stop)
    message = message_of("kimi_k2", [TokenDelta(text, ids)], tokenizer=K2, thinking=False)
    assert (message.content, message.diagnostics) == ("hi", [])
    assert message.spans.content == ((0, len(ids) - 1),)


def test_ids_that_are_no_text_never_raise():
    ids = [10**7, *K2.encode("東")[:-1]]
    assert unspool.pipeline_for("kimi_k2", tokenizer=K2).parse(ids).content == "\ufffd\ufffd"


def test_ids_alone_need_a_tokenizer():
    with pytest.raises(UsageError, match="tokenizer="):
        unspool.pipeline_for("kimi_k2").parse([1, 2])


def test_spans_cover_each_part_exactly():
    tokenizer = kimi("kimi_k3")
    call = '<|open|>call tool="f" index="1"<|sep|><|close|>call<|sep|>'
    ids = tokenizer.encode(
        "Let me see 🌸<|close|>think<|sep|><|open|>response<|sep|>On it.<|close|>response<|sep|>"
        f"<|open|>tools<|sep|>{call}{call}<|close|>tools<|sep|><|close|>message<|sep|>"
    )
    for deltas in (*deliveries(tokenizer, ids), with_text(tokenizer, groups(ids, 1), lag=9)):
        message = message_of("kimi_k3", deltas, tokenizer=tokenizer)
        spans = (*message.spans.reasoning, *message.spans.content, *message.spans.calls)
        parts = [tokenizer.decode(ids[start:end]) for start, end in spans]
        assert parts == ["Let me see 🌸", "On it.", call, call]
        assert message.usage == Usage(None, len(ids), len(tokenizer.encode("Let me see 🌸")))
        assert calls_of(message) == [("f", {})] * 2


def test_logprobs_and_usage_travel_through():
    entries = [{"token": "a", "logprob": -1.0}]
    deltas = [
        TokenDelta("a", (5,), logprobs=entries),
        TokenDelta("", (), "length"),
        TokenDelta(usage=Usage(7, 1)),
    ]
    frames = frames_of("kimi_k2", deltas)
    assert frames[0][0] == Logprobs(entries)
    assert frames[2] == [Usage(7, 1, 1)]


def test_output_after_the_finish_is_the_callers_fault():
    with pytest.raises(UsageError, match="after"):
        frames_of("kimi_k2", [TokenDelta("a", (), "stop"), "b"])


@pytest.mark.parametrize("size", [1, 2, 3, 5])
@pytest.mark.parametrize(
    "text",
    ["a[EOS] b c d<|tool_call_section_begin|>", "a[EOS]b</think>c[EOS]d", "[EOS]a</think>[EOS]"],
)
def test_spans_after_an_ignored_end_token_do_not_depend_on_chunking(text, size):
    ids = K2.encode(text)
    deltas = [TokenDelta(None, group) for group in groups(ids, size)]
    whole = unspool.pipeline_for("kimi_k2", tokenizer=K2).parse(ids)
    assert whole.spans.reasoning
    assert message_of("kimi_k2", deltas, tokenizer=K2).spans == whole.spans


def test_spans_are_right_when_the_caller_reuses_one_list_for_the_ids():
    tokenizer = stand_in("qwen3_xml")
    pipeline = unspool.pipeline_for("qwen3_xml", tokenizer=tokenizer, thinking=True)
    ids = tokenizer.encode("Hm, well.\n</think>\n\nYes, so it is.")
    for seed in range(20):
        builder, reused = unspool.MessageBuilder(), []
        with pipeline.parser() as parser:
            for delta in with_text(tokenizer, groups(ids, 4, seed)):
                reused[:] = delta.token_ids
                builder.add(parser.feed(TokenDelta(delta.text, reused)))
            builder.add(parser.finish())
        assert builder.message().spans == pipeline.parse(ids).spans


def test_endless_held_whitespace_takes_no_more_memory_as_it_goes_on():
    tokenizer = stand_in("qwen3_xml")
    line_break = TokenDelta("\n", tuple(tokenizer.encode("\n")))
    with unspool.pipeline_for("qwen3_xml", tokenizer=tokenizer, thinking=True).parser() as parser:
        for delta in [TokenDelta("a"), *[line_break] * 200]:
            parser.feed(delta)
        tracemalloc.start()
        for _ in range(5000):
            parser.feed(line_break)
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert kept < 50_000


OVERLAPS = [
    (format.name, first, second)
    for format in FORMATS
    for first, second in itertools.product(sorted(format.table.tokens), repeat=2)
    if first[-1] == second[0]
]
"""Control tokens whose spellings can share a character, as "]~!b[" and "[e~[" do in "]~!b[e~["."""


def the_one_message(format, parts):
    """The message of `parts`, which must be the same however they are delivered."""
    tokenizer = stand_in(format)
    ids = encode(tokenizer, parts)
    message = check_any_ids(format, ids, tokenizer=tokenizer)
    lagging = with_text(tokenizer, groups(ids, 2), lag=3)
    assert said_in(message_of(format, lagging, tokenizer=tokenizer)) == said_in(message)
    return message


def said_in(message):
    return message.reasoning + message.content


@pytest.mark.parametrize(("format", "first", "second"), OVERLAPS)
def test_look_alikes_that_share_a_character_stay_text(format, first, second):
    text = f"a{first}{second[1:]}b"
    assert said_in(the_one_message(format, [{"ordinary": text}])) == text


@pytest.mark.parametrize(("format", "first", "second"), OVERLAPS)
def test_a_control_token_is_real_where_it_completes_a_look_alike(format, first, second):
    before, after = f"a{first[:-1]}", f"b{first}c{second}d"
    message = the_one_message(format, [{"ordinary": before}, second, {"ordinary": after}])
    assert said_in(message) in (before + after, before)  # an end token ends the turn
    assert after in everything_in(message)


@pytest.mark.parametrize(("format", "first", "second"), OVERLAPS)
def test_a_look_alike_that_a_control_token_begins_loses_no_text(format, first, second):
    after = f"{second[1:]}b{first}c{second}d"
    assert after in everything_in(the_one_message(format, ["a", first, {"ordinary": after}]))


@pytest.mark.parametrize(
    ("format", "parts"),
    [
        ("llama3", [{"ordinary": "`<<|begin_"}]),
        ("kimi_k2", ["<|tool_calls_section_begin|></thfunctions.g:1<|tool_call_argument_begin|>"]),
    ],
)
def test_text_that_begins_like_a_control_token_may_be_part_of_another_marker(format, parts):
    tokenizer = stand_in(format)
    ids = encode(tokenizer, parts)
    whole = message_of(format, [TokenDelta(None, tuple(ids))], tokenizer=tokenizer)
    for seed in range(20):
        deltas = with_text(tokenizer, groups(ids, 3, seed))
        assert message_of(format, deltas, tokenizer=tokenizer) == whole
