"""Chooses the first candidate format that reads a template's own turns back exactly.

A `Transcript` renders the probe turns, and cuts from each rendering what a model would write.
`Candidates` proposes formats for those texts: first the known ones, then known ones with other
markers, and last a new one from the `fitted_*` modules. `misreading` then parses the texts with
each candidate. Fitting may therefore guess freely, because a wrong guess fails that check.
"""

from functools import lru_cache
from typing import Final

from unspool.events import UsageError
from unspool.formats.learning.candidates import Candidates, Learned
from unspool.formats.learning.fitted_channels import hidden_reasoning
from unspool.formats.learning.self_check import misreading
from unspool.formats.learning.transcript import Transcript, stops_of
from unspool.formats.parts.format import Format
from unspool.prompts.prompt import TOKEN_NAMES, Template
from unspool.tokenizers.model_config import token_in

_ADVICE: Final = (
    "Name a built-in format (`unspool formats` lists them), or declare one as "
    "docs/custom-formats.md describes and give that as the model."
)


def learn(
    template: Template, controls: frozenset[str] = frozenset(), expected: Format | None = None
) -> Learned:
    """The format in which a template writes the assistant's turns.

    `controls` are the tokenizer's control tokens. `expected` is the format that the model's id
    suggests, which is kept unless the template contradicts it.
    """
    tokens = tuple(token_in(template.config, name) for name in TOKEN_NAMES)
    ends = tuple(template.config.get("end_tokens") or ())
    outcome = _outcome(template.source, tokens, ends, controls, expected)
    if isinstance(outcome, str):
        raise UsageError(f"no format can be learned from the chat template: {outcome}. {_ADVICE}")
    # The cache may hold an equal format from an earlier caller.
    return outcome._replace(format=expected) if expected and outcome.format == expected else outcome


@lru_cache(maxsize=64)
def _outcome(
    source: str,
    tokens: tuple[str | None, ...],
    end_tokens: tuple[str, ...],
    controls: frozenset[str],
    expected: Format | None,
) -> Learned | str:
    """What was learned, or why nothing was: a refusal is remembered too."""
    config = {name: token for name, token in zip(TOKEN_NAMES, tokens, strict=True) if token}
    for name in TOKEN_NAMES:
        if usual := expected and getattr(expected.prompt, name, None):
            config.setdefault(name, usual)
    try:
        template = Template(source, {**config, "end_tokens": end_tokens})
        return _choose(Transcript(template, controls), expected)
    except UsageError as error:
        return str(error)


def _choose(transcript: Transcript, expected: Format | None) -> Learned:
    stops = stops_of(transcript)
    samples = transcript.checks | hidden_reasoning(transcript, stops, framed=False)
    # The framing of hidden reasoning is a guess, which must not count against the expected format.
    stricter = samples | hidden_reasoning(transcript, stops, framed=True)
    candidates = Candidates(transcript, stops, expected)
    if "a call" not in transcript.plain:
        if expected is not None:
            for format in candidates.versions_of(expected):
                if misreading(format, samples, stops, transcript) is None:
                    why = f"The model's id suggests {expected.name}; its template shows no calls."
                    return Learned(format, why)
        if transcript.offers_tools or "tool_call" in transcript.template.source:
            raise UsageError("it has tools, but does not show how a call is written")
    problem, tried = None, list[Format]()
    for candidate in candidates:
        format = candidate.format
        if (syntax := format.replace(name="any", models=(), title="", prompt=None)) in tried:
            continue
        tried.append(syntax)
        problem = misreading(format, samples if format is expected else stricter, stops, transcript)
        if problem is None:
            return candidate
    for format in candidates.versions_of(expected) if expected else ():
        if misreading(format, samples, stops, transcript, allow_slips=True) is None:
            return Learned(format, "The model's id suggests it; the template agrees but for slips.")
    shown = transcript.plain.get("a call", transcript.plain["an answer"]).text
    raise UsageError(problem or f"its calls have no shape that unspool knows: {shown!r:.300}")
