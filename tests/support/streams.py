"""Ways to deliver one output, and to push it through a pipeline."""

import codecs
import itertools
import json
import random

import unspool
from unspool import TokenDelta


def counting_ids():
    return map("call_{}".format, itertools.count()).__next__


def frames_of(model, deltas, finish_reason="stop", **options):
    """One frame for each delta, and one for the end."""
    with unspool.pipeline_for(model, new_id=counting_ids(), **options).parser() as parser:
        frames = [parser.feed(delta) for delta in deltas]
        return [*frames, parser.feed(TokenDelta("", (), finish_reason)) + parser.finish()]


def gather(frames):
    builder = unspool.MessageBuilder()
    for frame in frames:
        builder.add(frame)
    return builder.message()


def message_of(model, deltas, finish_reason="stop", **options):
    return gather(frames_of(model, deltas, finish_reason, **options))


def calls_of(message):
    return [(call.name, json.loads(call.arguments)) for call in message.tool_calls]


def codes_of(message):
    return [diagnostic.code for diagnostic in message.diagnostics]


def groups(items, longest, seed=0):
    rng, at = random.Random(seed), 0
    while at < len(items):
        size = rng.randint(1, longest)
        yield items[at : at + size]
        at += size


def with_text(tokenizer, id_groups, lag=0):
    """Deltas as an engine sends them, the text `lag` characters behind the ids."""
    decoder, held = codecs.getincrementaldecoder("utf-8")("replace"), ""
    for ids in id_groups:
        held += decoder.decode(b"".join(map(tokenizer.piece, ids)))
        cut = max(len(held) - lag, 0)
        yield TokenDelta(held[:cut], tuple(ids))
        held = held[cut:]
    if held := held + decoder.decode(b"", final=True):
        yield TokenDelta(held)


def deliveries(tokenizer, ids, seed=0):
    """The same tokens, cut and delivered in each way that engines do."""
    for longest in (1, 5, len(ids) * 9 + 1):
        cut = list(groups(ids, longest, seed))
        yield [TokenDelta(None, tuple(group)) for group in cut]
        yield list(with_text(tokenizer, cut))
