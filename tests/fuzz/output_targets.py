"""Targets for a model's output, in a known format, a declared one, or one learned on the spot."""

from functools import cache, partial
from itertools import count

import unspool
from support.own_formats import SYNTAXES
from support.own_templates import TEMPLATES
from support.promises import check_calls, check_scanner_keeps_all
from support.strategies import FORMATS, SAMPLE, SAMPLE_TOOLS, ingredients
from support.streams import gather, groups, with_text
from support.vocabularies import stand_in
from unspool import TokenDelta, UsageError
from unspool.formats import Format
from unspool.formats.learning.learner import learn
from unspool.prompts.prompt import Template
from unspool.stages import assign_ids
from unspool.wire import ChatEncoder, MessagesEncoder, ResponsesEncoder

# The bits of an output's second byte, which chooses the pipeline.
THINKING, CONSTRAINED, CALL_MODE, TIGHT_LIMITS, BY_ID = 1, 2, 12, 16, 32
_ENCODERS = (ChatEncoder, ResponsesEncoder, MessagesEncoder)


def _frames(pipeline, deltas, reason="stop"):
    """One stream through a pipeline that is used again, so its made-up ids must start afresh."""
    numbered = partial(assign_ids, new_id=map("call_{}".format, count()).__next__)
    with pipeline.replace(assign_ids, numbered).parser() as parser:
        frames = [parser.feed(delta) for delta in deltas]
        return [*frames, parser.feed(TokenDelta("", (), reason)) + parser.finish()]


def _checked_frames(pipeline, whole, cut, reason="stop"):
    frames = _frames(pipeline, cut, reason)
    check_calls(frames)
    assert gather(frames) == gather(_frames(pipeline, [whole], reason))
    return frames


@cache
def _pipeline(number, flags):
    return unspool.pipeline_for(
        FORMATS[number],
        tools=SAMPLE_TOOLS,
        thinking=bool(flags & THINKING),
        constrained=bool(flags & CONSTRAINED),
        calls=("incremental", "incremental", "complete", "together")[(flags & CALL_MODE) >> 2],
        limits=unspool.Limits(90, 20, 2, 1) if flags & TIGHT_LIMITS else unspool.Limits(),
        tokenizer=stand_in(FORMATS[number]) if flags & BY_ID else None,
    )


def output(data):
    """Three bytes choose the format, the pipeline, and the delivery. The rest is the output.

    In it, a high byte stands for a marker. A case is read whole and in one cutting, and gets at
    most one further check, so that cases are quick and the fuzzer explores the choices.
    """
    if len(data) < 3:
        return
    number, flags, delivery = data[0] % len(FORMATS), data[1] % 64, data[2]
    pipeline, known = _pipeline(number, flags), ingredients(FORMATS[number])
    text = "".join(chr(byte) if byte < 128 else known[byte % len(known)] for byte in data[3:])
    longest, reason = (1, 7, 20, 60)[delivery & 3], "length" if delivery & 4 else "stop"
    further = delivery >> 3 & 7
    if flags & BY_ID:
        tokenizer = stand_in(FORMATS[number])
        ids = tokenizer.encode(text)
        whole, id_groups = TokenDelta(None, tuple(ids)), groups(ids, longest, delivery)
        if delivery & 64:
            cut = with_text(tokenizer, id_groups)
        else:
            cut = [TokenDelta(None, tuple(group)) for group in id_groups]
    else:
        whole, cut = text, list(groups(text, longest, delivery))
        if further == len(_ENCODERS):
            check_scanner_keeps_all(pipeline, cut)
    frames = _checked_frames(pipeline, whole, cut, reason)
    if further < len(_ENCODERS):
        encoder = _ENCODERS[further]("m")
        assert b"".join(map(encoder.feed_sse, frames)) + encoder.finish_sse()


def output_seeds():
    for number, format in enumerate(FORMATS):
        known, text = ingredients(format), format.write(SAMPLE, thinking=True)
        for token in sorted(format.table.tokens, key=len, reverse=True):
            codes = (byte for byte in range(128, 256) if known[byte % len(known)] == token)
            text = text.replace(token, chr(next(codes, 32)))
        for flags in (THINKING, THINKING | BY_ID):
            delivery = 2 | number % 16 << 3
            yield bytes([number, flags, delivery]) + text.encode("latin-1", "ignore")


def _check_format(format, seed):
    """A format that was accepted keeps the promises, on its own writing and on its markers."""
    assert Format.from_json(format.to_json()) == format
    pipeline = unspool.pipeline_for(format, tools=SAMPLE_TOOLS, thinking=True)
    written = format.write(SAMPLE if format.calls else unspool.Message("Hm.", "Hi."), True)
    for text in (
        written,
        written[: seed % (len(written) + 1)] + "a".join(sorted(format.table.tokens)),
    ):
        chunks = list(groups(text, 12, seed))
        _checked_frames(pipeline, text, chunks)
    check_scanner_keeps_all(pipeline, chunks)
    try:
        unspool.structural_tag(
            {
                "messages": [{"role": "user", "content": "Hi."}],
                "tools": SAMPLE_TOOLS,
                "tool_choice": "required",
            },
            format,
        )
    except unspool.UnspoolError:
        return


def declaration(data):
    """Any JSON is refused with an error of ours, or is a format that works."""
    try:
        format = Format.from_json(data)
        unspool.pipeline_for(format, thinking=True)
    except UsageError:
        return
    _check_format(format, sum(data))


def declaration_seeds():
    for format in SYNTAXES:
        yield format.replace(prompt=None).to_json().replace("\n", "").encode()


def template(data):
    """Any chat template is refused with an error of ours, or teaches a format that works."""
    try:
        learned = learn(Template(data.decode(errors="replace"), {"eos_token": "<|over|>"}))
    except UsageError:
        return
    _check_format(learned.format, sum(data))


def template_seeds():
    return (template.source.encode() for template in TEMPLATES.values())
