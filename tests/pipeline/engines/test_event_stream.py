"""Server-sent events, wherever the reads end."""

import pytest

from unspool.engines import EngineError
from unspool.engines.event_stream import EventSplitter

STREAM = b"\xef\xbb\xbfdata: a\n\ndata: b\n\ndata: \n\n"
STREAM += b": ping\n\nevent: x\ndata:c\ndata: d\n\ndata: e\n\n"


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_the_events_do_not_depend_on_the_reads(ending):
    stream = STREAM.replace(b"\n", ending)
    for i in range(len(stream)):
        for j in range(i, len(stream)):
            feed = EventSplitter().feed
            blocks = filter(None, (stream[:i], stream[i:j], stream[j:]))
            assert [e for block in blocks for e in feed(block)] == [b"a", b"b", b"c\nd", b"e"]


@pytest.mark.parametrize("block", [b"x" * 101, b"data: %b\n\n" % (b"x" * 101), b"data:\n" * 30])
def test_a_huge_event_is_refused(block):
    with pytest.raises(EngineError, match="an event of over"):
        EventSplitter(max_bytes=100).feed(block)
