"""What a model would write for each probe turn, cut from its rendering, and the turn's edges."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from unspool.events import Message, RequestError, UsageError
from unspool.formats.learning import probe_turns as turns
from unspool.formats.learning.lexicon import Lexicon
from unspool.formats.learning.probe_turns import CONTENT, NAMES, QUESTION, REASONING, VALUES
from unspool.formats.parts.format import Format, Start
from unspool.formats.parts.markers import MarkerLike, marker
from unspool.prompts.probing.habits import habits_of
from unspool.prompts.probing.places import INLINE
from unspool.prompts.prompt import Template
from unspool.prompts.templates import ChatTemplate
from unspool.requests.chat_body import read_request
from unspool.requests.chat_request import Json
from unspool.tokenizers.model_config import token_in


class Sample(NamedTuple):
    message: Message
    """As much of the probe turn as the template shows."""
    prompt: str
    """From the end of the user's words."""
    text: str
    """To the end of the rendering, so with the stop token if the template writes one."""


class Transcript:
    def __init__(self, template: Template, controls: frozenset[str]) -> None:
        self.template = template
        ends = token_in(template.config, "eos_token"), *(template.config.get("end_tokens") or ())
        written = frozenset(
            token for token in controls if token.strip() and token in template.source
        )
        self.lexicon = Lexicon(written, tuple(dict.fromkeys(filter(None, ends))))
        try:
            default = self._render([], None, True)
        except RequestError as error:
            raise UsageError(f"it cannot show a user's message with tools ({error})") from None
        if QUESTION not in default:
            raise UsageError("it does not show the user's message")
        self._habits = habits_of(template.source)
        self.offers_tools = self._habits.tools_place != "system text"
        self.prompts = {None: default.rpartition(QUESTION)[2]} | {
            thinking: self._after_question([], thinking, True) or default.rpartition(QUESTION)[2]
            for thinking in (True, False)
        }
        """How the prompt ends, for each setting of the thinking switch."""
        self._thinking = None if self.prompts[None] == self.prompts[True] else True
        # Some templates show only a call's id, so that has to hold the tool's name.
        self._named_ids = False
        shown = self._after_question([self._turn(turns.PLAIN["a call"])], self._thinking) or ""
        self._named_ids = turns.IDS[0] in shown and NAMES[0] not in shown

    @cached_property
    def plain(self) -> dict[str, Sample]:
        """Those of the plain turns that the template shows."""
        samples = {name: s for name, turn in turns.PLAIN.items() if (s := self.sample(turn))}
        if "an answer" not in samples:
            raise UsageError("it does not show the assistant's answer")
        return samples

    @cached_property
    def checks(self) -> dict[str, Sample]:
        """The plain turns, the awkward ones, and some with the other settings of thinking."""
        samples = dict(self.plain)
        for name, turn in turns.AWKWARD.items():
            if (not turn.tool_calls or "a call" in self.plain) and (sample := self.sample(turn)):
                samples[name] = sample
        for name, thinking in product(
            ("an answer", "a call", "an answer and a call"), (None, False)
        ):
            sample = self._sample(turns.PLAIN[name], thinking) if name in self.plain else None
            if sample and sample not in samples.values():
                samples[f"{name}, with thinking {'unset' if thinking is None else 'off'}"] = sample
        return samples

    def sample(self, message: Message) -> Sample | None:
        return self._sample(message, self._thinking)

    def sequel(self, name: str) -> str:
        """What stands between a plain turn and the words of the message that follows it."""
        turn = self._turn(turns.PLAIN[name])
        following: Json = {"role": "user", "content": turns.FOLLOW_UP}
        if calls := turn.get("tool_calls"):
            following = {"role": "tool", "content": turns.RESULT, "tool_call_id": calls[0]["id"]}
            following["name"] = NAMES[0]
        text = self._after_question([turn, following], self._thinking) or ""
        last = turns.VALUES[1] if calls else CONTENT
        found = re.search(f"{last}(.*?){following['content']}", text, re.DOTALL)
        return found[1] if found else ""

    def _sample(self, message: Message, thinking: bool | None) -> Sample | None:
        message = self._showable(message)
        whole = self._after_question([self._turn(message)], thinking)
        if whole is None:
            return None
        prompt = self.prompts[thinking]
        # Some templates end with a generation prompt even when none is asked for.
        closer = next(iter(self.lexicon.markers(prompt)), "")
        if closer and (unasked := prompt.partition(closer)[2]).strip():
            whole = whole.removesuffix(unasked)
        prompt, text = self._cut(prompt, whole)
        shown = replace(
            message,
            reasoning=message.reasoning if REASONING in text else "",
            content=message.content if CONTENT in text else "",
        )
        if any(call.name not in text for call in message.tool_calls) or shown == Message():
            return None
        return Sample(shown, prompt, text)

    def _showable(self, message: Message) -> Message:
        """Less what the renderer would have to move, since that is not how the model writes."""
        habits, calls = self._habits, message.tool_calls
        if message.reasoning:
            place = habits.reasoning_beside_calls if calls else habits.reasoning_beside_text
            message = replace(message, reasoning="") if place in (None, INLINE) else message
        if calls and message.content and habits.preamble_place != "beside":
            message = replace(message, content="")
        if len(calls) > 1 and habits.one_call_a_message:
            message = replace(message, tool_calls=calls[:1])
        return message

    def _cut(self, prompt: str, whole: str) -> tuple[str, str]:
        """The prompt and the turn. A history may differ from the prompt in how reasoning opens."""
        for known in (prompt, self.prompts[False]):
            if whole.startswith(known):
                return known, whole[len(known) :]
        shared = self.lexicon.shared_start(prompt, whole)
        text = whole[len(shared) :]
        for last in self.lexicon.markers(prompt[len(shared) :])[-1:]:
            if text.startswith(last):
                return prompt, text.removeprefix(last)
        return shared, text

    def _turn(self, message: Message) -> Json:
        calls = [
            replace(call, id=f"functions.{call.name}:{i}" if self._named_ids else turns.IDS[i])
            for i, call in enumerate(message.tool_calls)
        ]
        turn = replace(message, tool_calls=calls).to_openai("reasoning_content")
        return turn | {"content": message.content}

    def _after_question(
        self, messages: Sequence[Json], thinking: bool | None, is_prompt: bool = False
    ) -> str | None:
        try:
            return self._render(messages, thinking, is_prompt).rpartition(QUESTION)[2]
        except RequestError:
            return None

    def _render(self, messages: Sequence[Json], thinking: bool | None, is_prompt: bool) -> str:
        called = [c["function"]["name"] for m in messages for c in m.get("tool_calls", ())]
        request = {
            "messages": [{"role": "user", "content": QUESTION}, *messages],
            "tools": turns.tools_named(called),
            "chat_template_kwargs": {} if thinking is None else {"enable_thinking": thinking},
        }
        return ChatTemplate().render(read_request(request), self.template, is_prompt, None).text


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
