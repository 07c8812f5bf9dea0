"""A finished conversation as a rollout, in which each turn is what the model would have sampled.

A turn is cut from the template's rendering, or else written by the format. Either way it is
parsed back, and counts only if it says what the message does.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from os.path import commonprefix
from typing import Any, Final

from unspool.events import Message, RequestError, ToolCall, UsageError
from unspool.formats.parts.think_tags import ThinkTags
from unspool.model.loading import Model, ModelSource, load
from unspool.model.stock_stages import stock_pipeline
from unspool.model.stream_setup import Setup
from unspool.prompts.history import (
    SETTLED_ID,
    arguments_as_text,
    calls_of,
    in_call_order,
    one_call_a_message,
    parsed_arguments,
)
from unspool.prompts.model_files import TemplateSource
from unspool.prompts.own_text import segments_of
from unspool.prompts.probing.fitting import written_calls
from unspool.prompts.probing.habits import habits_of
from unspool.prompts.prompt import Prompt, Segment, cut, new_landmark
from unspool.requests.chat_body import read_request
from unspool.requests.chat_request import ChatRequest, Json, TextPart
from unspool.requests.conversation import read_conversation
from unspool.requests.fields import plain_copy
from unspool.rollouts.rollout import Rollout
from unspool.rollouts.short_history import trial_exchange

_PLACE: Final = "unspool_place"
"""The key of a message's index in the request, for errors."""


@dataclass(frozen=True)
class TrainingSample:
    ids: list[int]
    mask: list[bool]
    """For each of `ids`, whether the model would have written it."""


def training_sample(
    request: Mapping[str, Any],
    model: ModelSource,
    *,
    tokenizer: Any = None,
    template: TemplateSource | None = None,
) -> TrainingSample:
    """The ids of a whole conversation, and a mask of the assistant's turns with their stop tokens.

    It takes what `Rollout` does. A turn that the model could not have written is a `RequestError`.
    """
    loaded = load(model, tokenizer, template).with_files
    if loaded.vocabulary is None:
        raise loaded.files.tokenizer_error or UsageError("training_sample needs tokenizer=")
    body = plain_copy(request, "request")
    if (whole := read_request(body)).continues is not None:
        raise RequestError("continue_final_message", "has no place in a finished conversation")
    messages = _as_turns(whole.messages, loaded)
    # A greeting with nothing before it has no prompt, so it is only context.
    starts = [i for i, message in enumerate(messages) if i and message["role"] == "assistant"]
    if not starts:
        raise RequestError("messages", "must hold a reply by the assistant")
    first = body | {"messages": messages[: starts[0]]}
    rollout = _Scripted(first, loaded)
    if rollout.is_thinking_off() and whole.thinking is None and _shows_reasoning(whole, loaded):
        options = {**(body.get("chat_template_kwargs") or {}), "enable_thinking": True}
        rollout = _Scripted(first | {"chat_template_kwargs": options}, loaded)
    for start, end in pairwise([*starts, len(messages)]):
        rollout.add_exchange(messages[start], messages[start + 1 : end], end == len(messages))
    return TrainingSample(rollout.ids, rollout.mask)


def _as_turns(messages: list[Json], model: Model) -> list[Json]:
    """The messages, with one by the assistant for each time that the model would be asked."""
    for i, message in enumerate(messages):
        message[_PLACE] = i
    if (template := model.template) and habits_of(template.source).one_call_a_message:
        messages = one_call_a_message(in_call_order(messages))
        for before, message in pairwise(messages):
            message.setdefault(_PLACE, before[_PLACE])
    if model.format.prompt is not None:
        messages = model.format.prompt.with_own_ids(messages)
    for message in messages:
        for call in calls_of(message):
            call[SETTLED_ID] = True
    return messages


def _shows_reasoning(request: ChatRequest, model: Model) -> bool:
    text = model.render(request, add_generation_prompt=False).text
    thoughts = (message.reasoning.strip() for message in request.conversation)
    return any(thought and thought in text for thought in thoughts)


class _Scripted(Rollout):
    """A rollout that is told what the model says."""

    def add_exchange(self, turn: Json, replies: list[Json], is_last: bool) -> None:
        said = self._meaning(turn)
        turn = turn | {"content": said.content, "reasoning": said.reasoning or None}
        turn.pop("reasoning_content", None)
        prompt = self._prompt_for(turn)
        for text in self._spellings(turn, said, prompt):
            empty = cut(text, end=self._empty_reasoning(text))
            given = self._seams.encode(self._ids, empty)
            sampled = self._seams.encode(self._ids, cut(text, len(empty.text)))
            if self._says(given + sampled, said):
                break
        else:
            problem = f"is not a turn that {self._model.name} can write: it would read differently"
            raise RequestError(f"messages[{turn[_PLACE]}]", problem)
        if given and (replies or not is_last):  # some templates give only the last turn that block
            later = self._next_history.render([turn, *replies, *trial_exchange(False, ".", ".")])
            given = given if later.text.startswith(prompt.text + empty.text) else []
        self._ids += given
        self._mask += [False] * len(given)
        self._add_turn(sampled, said, len(self._ids))
        self._follow_with(replies, add_generation_prompt=not is_last)

    def is_thinking_off(self) -> bool:
        """A prompt shows that after a user's message, and not always after a result."""
        history = self._next_history
        if self._setup.opening != "turn":
            return self._setup.opening == "content"
        is_after_result = bool(self._message and self._message.tool_calls)
        prompt = history.render(trial_exchange(False, ".", ".") if is_after_result else [])
        return self._without_closed_reasoning(prompt) != prompt.own_text

    def _meaning(self, turn: Json) -> Message:
        """What a message says, less any reasoning that the prompt leaves no room for."""
        (message,) = read_conversation([turn])
        content = "".join(part.text for part in message.content if isinstance(part, TextPart))
        reasoning, (opener, closer) = message.reasoning, self._tags
        # Many data sets have it in the content.
        if not reasoning and (found := re.match(rf"(?s)\s*{opener}(.*?){closer}\s*", content)):
            reasoning, content = found[1].strip(), content[found.end() :]
        if reasoning and (not self._model.spoken.reasoning_markers or self.is_thinking_off()):
            reasoning = ""
        calls = []
        for call in message.calls:
            if (arguments := parsed_arguments(call.arguments)) is None:
                raise RequestError(f"messages[{turn[_PLACE]}]", "has arguments that are no object")
            calls.append(ToolCall(call.id or "", call.name, arguments_as_text(arguments)))
        return Message(reasoning, content, calls)

    def _prompt_for(self, turn: Json) -> Prompt:
        """Some templates write no generation prompt between two turns of the assistant."""
        history = self._next_history
        prompt = history.render([])
        if self._added != [] or self._heading([]).text.strip():
            return prompt
        heading = self._heading([{"role": "user", "content": "."}])
        if (shown := history.ending_with(turn)) and shown.text.startswith(prompt.text):
            rest = shown.text.removeprefix(prompt.text)
            if not _shared(rest.lstrip(), heading.text.lstrip()):
                return prompt  # nor does their history have one
        self._follow_with([], add_generation_prompt=False)
        prompt = replace(prompt, segments=[*history.render([], False).segments, *heading.segments])
        ids = self._seams.encode(self._ids, heading)
        self._begin_turn(history.request([]), prompt, len(self._ids), ids)
        return prompt

    def _heading(self, following: list[Json]) -> Prompt:
        """The generation prompt."""
        bare, prompt = (self._next_history.render(following, add) for add in (False, True))
        return cut(prompt, _shared(bare.text, prompt.text))

    def _spellings(self, turn: Json, said: Message, prompt: Prompt) -> Iterator[Prompt]:
        """Ways in which the turn may go on from `prompt` to its stop, the most faithful first."""
        stop = Segment(self._stop(bool(said.tool_calls)), True)
        for text in self._texts(turn, said, prompt):
            ends = [found.start() for found in self._seams.any_stop.finditer(text.own_text)]
            for end in ends or [len(text.text)]:
                yield replace(text, segments=[*cut(text, end=end).segments, stop])

    def _texts(self, turn: Json, said: Message, prompt: Prompt) -> Iterator[Prompt]:
        if text := self._shown(turn, prompt):
            yield text
        # A template that hides text beside calls still knows best how to spell and number those.
        is_joinable = said.tool_calls and isinstance(self._model.spoken.channels, ThinkTags)
        bare = turn | {"content": "", "reasoning": None}
        if is_joinable and (calls := self._shown(bare, prompt)):
            words = self._written(Message(said.reasoning, said.content))
            calls = cut(calls, self._empty_reasoning(calls))
            yield replace(calls, segments=[*words, *calls.segments])
        yield Prompt(list(self._written(said)), by_segment=False)

    def _shown(self, turn: Json, prompt: Prompt) -> Prompt | None:
        """What the template writes for the turn. It may have changed the prompt before that."""
        if (shown := self._next_history.ending_with(turn)) is None:
            return None
        if shown.text.startswith(prompt.text):
            return cut(shown, len(prompt.text))
        if shown.own_text.startswith(before := self._without_closed_reasoning(prompt)):
            rest = cut(shown, len(before))
            block = rest.text[: self._empty_reasoning(rest)]
            return cut(rest, len(block if prompt.text[-1].isspace() else block.rstrip()))
        if (heading := self._heading([]).text) and heading in shown.own_text:
            return cut(shown, shown.own_text.rfind(heading) + len(heading))
        return None

    def _stop(self, has_call: bool) -> str:
        """The template shows it at the end of a conversation, or else before the reply."""
        said, reply = new_landmark(), new_landmark()
        exchange, history = trial_exchange(has_call, said, reply), self._next_history
        for prompt in (history.ending_with(exchange[0]), history.render(exchange)):
            if prompt is not None and (at := prompt.text.find(said)) >= 0:
                end = len(prompt.text.partition(reply)[0])
                if found := self._seams.any_stop.search(prompt.own_text, at, end):
                    return found[0]
        kind = "a call" if has_call else "an answer"
        raise UsageError(f"the template of {self._model.name} shows no stop token after {kind}")

    def _written(self, said: Message) -> Iterator[Segment]:
        """The turn as the format writes it. Markers that it quotes stay text."""
        format, opening = self._model.spoken, self._setup.opening
        thought, content = (new_landmark() if t else "" for t in (said.reasoning, said.content))

        def write(calls: Sequence[ToolCall]) -> str:
            message = Message(thought, content, list(calls))
            return format.channels.write(message, format.calls, opening)

        written = written_calls(said.tool_calls, write, self._tokenizer.controls)
        for text, is_own in segments_of(written):
            text = text.replace(thought, said.reasoning).replace(content, said.content)
            yield Segment(text, is_own)

    def _says(self, ids: list[int], said: Message) -> bool:
        setup = Setup(self._model, self._setup.opening, self._setup.tools or None)
        read = stock_pipeline(setup).parse(ids)
        return not read.aborted_calls and _gist(read) == _gist(said)

    @property
    def _tags(self) -> list[str]:
        """Patterns for what opens and what closes reasoning."""
        markers = self._model.spoken.reasoning_markers
        return [re.escape(marker.strip()) for marker in markers] if markers else ["(?!)"] * 2

    def _empty_reasoning(self, text: Prompt) -> int:
        """The length of an empty block of reasoning, unless the prompt leaves it to be closed."""
        opener, closer = self._tags
        found = re.match(rf"\s*(?:{opener})?\s*{closer}\s*", text.own_text)
        return found.end() if found and self._setup.opening != "reasoning" else 0

    def _without_closed_reasoning(self, prompt: Prompt) -> str:
        opener, closer = self._tags
        return re.sub(rf"(?:{opener}\s*)?{closer}\s*\Z", "", prompt.own_text)


def _shared(first: str, second: str) -> int:
    return len(commonprefix([first, second]))  # noqa: RUF071


def _gist(message: Message) -> list[object]:
    """What any spelling keeps: templates trim text, and some write 42 as they write "42"."""
    gist: list[object] = [message.reasoning.strip(), message.content.strip()]
    for call in message.tool_calls:
        values = json.loads(call.arguments, strict=False).items()
        texts = {k: v if isinstance(v, str) else json.dumps(v, sort_keys=True) for k, v in values}
        gist.append((call.name, {key: text.strip() for key, text in texts.items()}))
    return gist
