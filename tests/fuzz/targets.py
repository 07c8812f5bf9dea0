"""Each target turns bytes into an input, and the promises judge the result."""

import io

from fuzz.output_targets import (
    declaration,
    declaration_seeds,
    output,
    output_seeds,
    template,
    template_seeds,
)
from fuzz.request_targets import request, request_seeds
from support import DATA
from support.streams import gather
from unspool import UnspoolError
from unspool.recordings.reading import read_recording


def recording(data):
    """Any file is replayed, or refused with an error of ours."""
    try:
        saved = read_recording(io.BytesIO(data), "file")
        with saved.pipeline("kimi_k2").parser() as parser:
            frames = [parser.feed(delta) for _, delta in saved.timed()] + [parser.finish()]
    except UnspoolError:
        return
    assert gather(frames).finish_reason is not None


def recording_seeds():
    names = ("llama_server.sse", "recording_v1.jsonl", "recording_v1_declared.jsonl")
    return ((DATA / name).read_bytes() for name in names)


SEEDS = {
    output: output_seeds,
    declaration: declaration_seeds,
    template: template_seeds,
    recording: recording_seeds,
    request: request_seeds,
}
