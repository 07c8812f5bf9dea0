"""The public suite `canitoolcall`, judged by its own checks."""

import pytest
from canitoolcall import checks, chunking
from canitoolcall.fixtures import load_families, load_fixtures
from canitoolcall.results import Observation, ParsedToolCall, ParseResult, Status

from support.streams import groups, message_of, with_text
from support.vocabularies import kimi
from unspool import TokenDelta

FAMILIES = load_families()
FIXTURES = load_fixtures()
KIMI = [fixture for fixture in FIXTURES if fixture.family == "kimi"]

# These expect spaces before a call to be trimmed. No template adds those, so they are kept.
SOFT = {
    "gemma4/vllm-text-before-call",
    "glm/glm45-vllm-newline-format-content-before",
    "glm/glm47-vllm-whitespace-only-content",
    "qwen3-hermes/sglang-text-before-call-with-space",
}


def judge(fixture, whole, streams, **options):
    """The rows that did not pass strictly."""

    def observe(deltas):
        message = message_of(
            fixture.reference_model,
            deltas,
            "length" if "truncated" in fixture.tags else "stop",
            tools=fixture.tools,
            thinking=fixture.thinking,
            **options,
        )
        calls = tuple(ParsedToolCall(call.name, call.arguments) for call in message.tool_calls)
        return ParseResult(message.content, message.reasoning, calls)

    observation = Observation(observe(whole), {k: observe(v) for k, v in streams.items()})
    rows = checks.run_checks(fixture, FAMILIES[fixture.family], observation)
    assert rows
    return [row for row in rows if row.status is not Status.PASS]


def test_the_suite_is_all_there():
    assert (len(FIXTURES), len(KIMI)) == (469, 49)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda fixture: fixture.id)
@pytest.mark.sampled
def test_as_text(fixture):
    text = fixture.raw_output
    streams = {"one": [text], "token": list(text)}
    streams |= {f"rand:{seed}:8": list(groups(text, 8, seed)) for seed in (1, 2, 3)}
    for prompt in {None, fixture.generation_prompt}:
        rows = judge(fixture, [text], streams, prompt=prompt)
        expected = {Status.SOFT_PASS} if fixture.id in SOFT else set()
        assert {row.status for row in rows} == expected, rows[:1]


@pytest.mark.parametrize("fixture", KIMI, ids=lambda fixture: fixture.id)
def test_as_real_token_ids(fixture):
    tokenizer = kimi("kimi_k3" if "K3" in fixture.reference_model else "kimi_k2")
    ids = fixture.output_token_ids or tokenizer.encode(fixture.raw_output)
    special = set(tokenizer.controls.values())
    cuts = {s.id: chunking.split(ids, s, special) for s in chunking.parse_strategies(None)}
    bare = {name: [TokenDelta(None, group) for group in cut] for name, cut in cuts.items()}
    spoken = {name: list(with_text(tokenizer, cut)) for name, cut in cuts.items()}
    for streams in (bare, spoken):
        assert judge(fixture, [TokenDelta(None, ids)], streams, tokenizer=tokenizer) == []
