"""The call drainer: turns what the scanner found inside calls into call events."""

from collections.abc import AsyncIterable, AsyncIterator

from unspool.events import ArgumentsDelta, Diagnostic, Finish, Frame, Marker, Text
from unspool.stages.calls.json_text import quote
from unspool.stages.calls.policy import CallMode, CallPolicy, MakeReader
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
) -> AsyncIterator[Frame]:
    """Emit every call of a frame in that frame; in the mode "together", in the last one."""
    policy = CallPolicy(reader, tools, mode, limits)
    run = None
    async for frame in frames:
        if len(frame) == 1:
            event = frame[0]
            if type(event) not in _READ:
                yield frame
                continue
            if type(event) is Text:
                if run is None:
                    if out := policy.text(event):
                        run = policy.begin_run()
                        yield out
                    continue
                text = event.text
                if (room := run.room - len(text)) >= 0:
                    run.room = room
                    run.parts.append(text)
                    yield [ArgumentsDelta(run.index, quote(text)[1:-1] if run.escaped else text)]
                    continue
        if run is not None:
            policy.end_run(run)
            run = None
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
            yield out
