"""Fits the markers around reasoning and the answer, and finds what is left for the calls."""

import re
from typing import NamedTuple

from unspool.events import Message
from unspool.formats.learning.lexicon import Lexicon, leading_space, trailing_space
from unspool.formats.learning.probe_turns import CONTENT, NAMES, REASONING
from unspool.formats.learning.transcript import Sample, Transcript, split_stop
from unspool.formats.parts.headed_messages import Messages
from unspool.formats.parts.markers import Spelling, marker, text_of
from unspool.formats.parts.sides import Channels
from unspool.formats.parts.think_tags import think_tags


class Layout(NamedTuple):
    channels: Channels
    calls: dict[str, str]
    """The text of each plain turn that has only calls, less what belongs to the channels."""
    before_calls: str = ""
    after_calls: str = ""
    """The whitespace between calls and an answer on either side of them."""


def fit_layout(transcript: Transcript, stops: list[str]) -> Layout:
    texts = {name: split_stop(s.text, stops)[0] for name, s in transcript.plain.items()}
    only_calls = {
        name: texts[name]
        for name, sample in transcript.plain.items()
        if name in ("a call", "two calls", "a number") and sample.message.tool_calls
    }
    if messages := _fit_messages(transcript, texts):
        return _in_messages(messages, only_calls)
    lexicon, tags = transcript.lexicon, _shown_tags(transcript) or _hidden_tags(transcript, stops)

    def after_reasoning(text: str) -> str:
        return text.rpartition(tags[1].text)[2].removeprefix(tags[1].after) if tags else text

    begin, _, end = after_reasoning(texts["an answer"]).partition(CONTENT)
    answer = None
    if begin.strip():
        answer = lexicon.framed(begin), lexicon.framed(end) if end.strip() else None
    calls = {name: after_reasoning(text) for name, text in only_calls.items()}
    head, _, tail = texts.get("an answer and a call", "").partition(CONTENT)
    answers = (s for s in transcript.checks.values() if not s.message.tool_calls)
    starts = [sample.text for sample in answers if _begins_turn(sample, tags)]
    lead = max(map(leading_space, starts), key=len, default="")
    reasoned = texts.get("a reasoned call", "")
    calls_inside = bool(tags and REASONING in reasoned and tags[1].text not in reasoned)
    channels = think_tags(
        *(tags or (None, "")),
        # To take a thought for a call is the worse mistake, so the template must show the case.
        calls_end_reasoning=calls_inside or not tags,
        calls_in_reasoning=calls_inside,
        may_reopen_at_start=bool(tags),
        may_close_at_start=bool(tags and any(t.lstrip().startswith(tags[1].text) for t in starts)),
        lead=lead,
        trail=max(map(trailing_space, texts.values()), key=len),
        answer=answer,
    )
    alone = leading_space(calls.get("a call", "")).removeprefix(lead)
    before = max(leading_space(tail) if NAMES[0] in tail else "", alone, key=len)
    after = trailing_space(head) if NAMES[0] in head else ""
    return Layout(channels, {name: text.strip() for name, text in calls.items()}, before, after)


def hidden_reasoning(transcript: Transcript, stops: list[str], framed: bool) -> dict[str, Sample]:
    """A reasoned answer to check a format on, where the template has tags but strips reasoning."""
    tags = None if _shows_reasoning(transcript) else _hidden_tags(transcript, stops)
    if tags is None:
        return {}
    opening, closing = (text_of(tag) if framed else tag.text for tag in tags)
    text = opening + REASONING + closing + CONTENT
    return {"reasoning": Sample(Message(REASONING, CONTENT), "", text)}


def _begins_turn(sample: Sample, tags: tuple[Spelling, Spelling] | None) -> bool:
    return not (tags and sample.prompt.rstrip().endswith(tags[0].text))


def _shows_reasoning(transcript: Transcript) -> bool:
    return any(sample.message.reasoning for sample in transcript.plain.values())


def _shown_tags(transcript: Transcript) -> tuple[Spelling, Spelling] | None:
    lexicon, plain = transcript.lexicon, transcript.plain
    sample = next((sample for sample in plain.values() if sample.message.reasoning), None)
    if sample is None:
        return None
    head, _, tail = sample.text.partition(REASONING)
    if not head.strip():  # the prompt opened it
        head = _last_marker_on(sample.prompt, lexicon) + head
    gap = tail.partition(CONTENT)[0]
    closing = next(iter(lexicon.markers(gap)), "")
    if not closing or not gap.lstrip().startswith(closing):
        closing = gap.strip() if CONTENT in tail else "".join(gap.split()[:1])
    if not head.strip() or not closing:
        return None
    after = leading_space(gap.partition(closing)[2])
    return (
        lexicon.spelling(head, after=trailing_space(head)),
        lexicon.spelling(closing, before=leading_space(gap), after=after),
    )


def _last_marker_on(prompt: str, lexicon: Lexicon) -> str:
    """The end of a prompt, from its last marker or word."""
    last = lexicon.markers(prompt)[-1:] or prompt.split()[-1:]
    return prompt[prompt.rindex(last[0]) :] if last else ""


def _hidden_tags(transcript: Transcript, stops: list[str]) -> tuple[Spelling, Spelling] | None:
    """A tag at which the template cuts old answers, or one that closes what its prompts open."""
    lexicon, source = transcript.lexicon, transcript.template.source
    prompts = " ".join(transcript.prompts.values())
    cut_at = re.findall(r"""split\(\s*["']([^"']+)["']""", source)
    answer = transcript.plain["an answer"].text
    call = transcript.plain["a call"].text if "a call" in transcript.plain else ""
    after_words = answer.partition(CONTENT)[2], call.partition(NAMES[0])[2]
    for closing in dict.fromkeys(lexicon.markers(source)):
        opening = closing.replace("/", "", 1)
        if opening == closing or closing in stops or not (opening in prompts or closing in cut_at):
            continue
        # Other pairs of tags stand around an answer, a call or a tool's result.
        if any(closing in text for text in after_words) or opening in transcript.sequel("a call"):
            continue
        is_tight = opening in prompts and f"{opening}\n" not in prompts
        line = "" if is_tight else "\n"
        return marker(opening, after=line), marker(closing, before=line, after=line * 2)
    return None


def _fit_messages(transcript: Transcript, texts: dict[str, str]) -> Messages | None:
    """Reasoning and the answer are messages if what parts them repeats the end of the prompt."""
    lexicon, sample = transcript.lexicon, transcript.plain.get("a reasoned answer")
    if sample is None or not sample.message.reasoning:
        return None
    reasoning, _, rest = sample.text.partition(REASONING)
    content = texts["an answer"].partition(CONTENT)[0]
    gap = rest.partition(CONTENT)[0]
    if not (reasoning.strip() and content.strip() and gap.endswith(content)):
        return None
    gap = gap.removesuffix(content)
    end = next(iter(lexicon.markers(gap)), "")
    following = gap.removeprefix(end)
    if not (end and following.strip() and sample.prompt.endswith(following)):
        return None
    return Messages(
        reasoning=lexicon.framed(reasoning),
        content=lexicon.framed(content),
        end=end,
        next=lexicon.framed(following),
    )


def _in_messages(messages: Messages, calls: dict[str, str]) -> Layout:
    end, following = text_of(messages.end[0]), text_of(messages.next)
    text = calls.get("a call", "")
    if text.count(NAMES[0]) < 2:
        return Layout(messages, {name: text.removesuffix(end) for name, text in calls.items()})
    # The name is written twice, so each call has a message whose heading names it.
    head, _, tail = text.partition(NAMES[0])
    heading = head + "{name}"
    if found := re.match(r"[^{]*?[>\]](?=\s*[<\[])", tail):
        heading += found[0]
    for name in NAMES:
        own = heading.replace("{name}", name)
        calls = {
            key: t.replace(end + following + own, "").removeprefix(own) for key, t in calls.items()
        }
    calls = {name: text.removesuffix(end) for name, text in calls.items() if name != "two calls"}
    return Layout(messages.replace(call_heading=heading), calls)
