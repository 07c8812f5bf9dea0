"""Where a turn starts, and what ends it."""

import re
from collections.abc import Sequence

from unspool.formats.learning.probe_turns import CONTENT, REASONING, VALUES
from unspool.formats.learning.transcript import Transcript
from unspool.formats.parts.format import Format, Start
from unspool.formats.parts.markers import MarkerLike, marker

_looks_like_prose = re.compile(r"</?\w{1,4}>|\[\w{1,4}\]").fullmatch


def start_of(format: Format, transcript: Transcript) -> Start:
    """Which of the template's prompts leave the format's reasoning open."""
    default, on, off = (
        format.opening_of(transcript.prompts[thinking]) == "reasoning"
        for thinking in (None, True, False)
    )
    if default:
        return Start.REASONING if off else Start.REASONING_UNLESS_OFF
    return Start.REASONING_IF_ON if on else Start.CONTENT


def stops_of(transcript: Transcript) -> list[str]:
    """The markers with which the template ends an answer, and then a turn of calls."""
    plain, lexicon = transcript.plain, transcript.lexicon
    reasoned = plain.get("a reasoned answer", plain["an answer"]).text
    inside = lexicon.markers(reasoned.partition(REASONING)[2].partition(CONTENT)[0])
    ending = plain["an answer"].text.partition(CONTENT)[2]
    closers = lexicon.markers(ending) or ending.split()[:1]
    stops = closers[-1:]
    # The end of the text may be written after the end of the turn, which ends a user's turn too.
    after_user = lexicon.markers(transcript.prompts[None])
    if closers[-2:-1] == after_user[:1] and closers[-2:] != after_user[:2]:
        stops = closers[-2:]
    if not closers:  # the next message's first marker ends the turn
        stops = lexicon.markers(transcript.sequel("an answer"))[:1]
    if "a call" in plain:
        ending = plain["a call"].text.rpartition(VALUES[1])[2]
        if not closers and not any(stop in ending for stop in stops):
            sequel = transcript.sequel("a call").removeprefix(ending).lstrip()
            stops += [found for found in lexicon.markers(sequel)[:1] if sequel.startswith(found)]
        elif not any(stop in ending for stop in stops):
            stops += [m for m in lexicon.markers(ending)[-1:] if ending.rstrip().endswith(m)]
    return [stop for stop in dict.fromkeys(stops) if stop not in inside]


def stop_marker(stop: str) -> MarkerLike:
    return marker(stop, token=False, counts="at_the_end") if _looks_like_prose(stop) else stop


def split_stop(text: str, stops: Sequence[str]) -> tuple[str, str]:
    """A turn's text, and the stop token after it if there is one."""
    any_stop = "|".join(map(re.escape, stops)) or "(?!)"
    found = re.search(rf"({any_stop})(?:\s|{any_stop})*\Z", text)
    return (text[: found.start()], found[1]) if found else (text, "")
