"""The call drainer: turns what the scanner found inside calls into call events."""

from collections.abc import AsyncIterable, AsyncIterator, Collection

from unspool.events import ArgumentsDelta, Diagnostic, Finish, Frame, Marker, Text
from unspool.stages.calls.outbox import CallMode
from unspool.stages.calls.policy import CallPolicy
from unspool.stages.calls.reader import MakeReader, Spell, withheld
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
    # Most of a call is runs of plain text. The policy says beforehand what each piece of a run will
    # give, so the pieces leave at once, and it reads them as one when the run ends.
    run: list[str] = []
    channel, index, room = "", 0, 0
    spell: Spell = withheld
    async for frame in frames:
        match frame:
            case [event]:
                if type(event) is Text:
                    text = event.text
                    if 0 < (size := len(text)) <= room and event.channel == channel:
                        room -= size
                        run.append(text)
                        if spell is not withheld:
                            yield [ArgumentsDelta(index, spell(text))]
                        continue
                elif type(event) not in _READ:
                    yield frame
                    continue
        if run:
            policy.text(Text("".join(run), channel))
            run.clear()
        out: Frame = []
        room = 0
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
        if frame and type(event) is Text:
            channel = event.channel
            index, spell, room = policy.outlook(channel)
        if out:
            yield list(map(tally.passed, out))
