"""The call drainer: turns what the scanner found inside calls into call events."""

from collections.abc import AsyncIterable, AsyncIterator, Collection

from unspool.events import Diagnostic, Finish, Frame, Marker, Text
from unspool.stages.calls.outbox import CallMode
from unspool.stages.calls.policy import CallPolicy
from unspool.stages.calls.reader import MakeReader
from unspool.stages.calls.tally import CallTally
from unspool.stages.calls.toolbox import UNKNOWN_TOOLS, Toolbox
from unspool.stages.limits import DEFAULT_LIMITS, Limits

_READ = frozenset({Text, Marker, Diagnostic, Finish})


async def drain_calls(
    frames: AsyncIterable[Frame],
    *,
    reader: MakeReader,
    tools: Toolbox = UNKNOWN_TOOLS,
    mode: CallMode = "incremental",
    limits: Limits = DEFAULT_LIMITS,
    closers: Collection[str] = (),
) -> AsyncIterator[Frame]:
    """Emit every call of a frame in that frame; in the mode "together", in the last one.

    A stop string among `closers`, the markers that end calls, counts as written by the model.
    """
    policy, tally = CallPolicy(reader, tools, mode, limits, closers), CallTally()
    async for frame in frames:
        if len(frame) == 1:
            event = frame[0]
            if type(event) not in _READ:
                yield frame
                continue
            if type(event) is Text:
                if out := policy.text(event):
                    yield out
                continue
        out = []
        for event in frame:
            if type(event) is Text:
                out += policy.text(event)
            elif type(event) is Marker:
                policy.marker(event, out)
            elif type(event) is Finish:
                policy.finish(event, out)
            else:
                if type(event) is Diagnostic:
                    policy.notice(event)
                out.append(event)
        if out:
            yield list(map(tally.passed, out))
