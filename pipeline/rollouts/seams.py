"""The unsampled tokens between one output and the next.

sampled output | what a cut left open | the end token | new messages, the generation prompt
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from unspool.events import Message, RequestError, UsageError
from unspool.events.stream import NATURAL_REASONS
from unspool.formats.parts.elements import Elements
from unspool.formats.parts.headed_messages import Messages
from unspool.formats.parts.markers import text_of
from unspool.model.loading import Model
from unspool.prompts.prompt import Prompt, Segment, TokenSegment, cut, new_landmark
from unspool.tokenizers.model_config import token_in
from unspool.tokenizers.tokenizer import Tokenizer, any_control

_TAIL = 64
"""Enough tokens to hold whatever closes a turn."""


class Seams:
    """Joins the turns of one model."""

    def __init__(self, model: Model, tokenizer: Tokenizer) -> None:
        self._model, self._tokenizer = model, tokenizer
        table, controls = model.spoken.table, tokenizer.controls
        self._channels = channels = model.spoken.channels
        named = [token_in(tokenizer.config, "eos_token"), *tokenizer.config.get("end_tokens", ())]
        # A stop of several control tokens, such as Kimi K3's last tag, comes before the real one.
        stops = [t for t in table.end_tokens if t in controls or not self._has_control(t)]
        stops += (t for t in (*table.unspoken, *named) if t and t in controls)
        self.stop_ids = list(dict.fromkeys(controls[t] for t in stops if t in controls))
        if not self.stop_ids and table.end_tokens and all(t in table.tokens for t in stops):
            missing = table.end_tokens[0]
            raise UsageError(f"the tokenizer has no token {missing}: it is another model's")
        self._stops = stops
        self.any_stop = any_control(stops)
        self._control_ids = frozenset(controls.values())
        self._pad_id = controls.get(token_in(tokenizer.config, "pad_token") or "")
        # Where a turn is several messages, a history may end it as it ends any of them.
        others = map(text_of, channels.end) if isinstance(channels, Messages) else ()
        self._any_end = re.compile(rf"\s*{any_control([*stops, *others]).pattern}")

    def between(
        self,
        ids: Sequence[int],
        output: Sequence[int],
        message: Message,
        alone: Prompt | None,
        followed: Prompt,
        landmark: str,
    ) -> list[int]:
        """What to add to `ids`, which end with `output`, to reach the next generation prompt.

        `alone` ends with a stand-in for the turn, which holds `landmark`. `followed` goes on to
        the new messages and the generation prompt.
        """
        rest, end, closes = self._after_turn(alone, followed, landmark)
        stop = self._stop_of(output, self._stops if end is None else [end, *self._stops])
        if stop is None:
            closing = Segment(self._left_open(ids, output, message), True)
            return self.encode(ids, replace(rest, segments=[closing, *rest.segments]))
        # Another stop token ends the turn as well, but it cannot say whose turn is next.
        if end is None or (stop != end and not closes):
            return self.encode(ids, rest)
        if end in self._tokenizer.controls:
            return self.encode(ids, rest)[1:]
        return self.encode(ids, cut(rest, len(end)))

    def has_ended(self, output: Sequence[int], message: Message) -> bool:
        return message.finish_reason in NATURAL_REASONS or bool(self._stop_of(output, self._stops))

    def unpadded(self, output: list[int]) -> list[int]:
        """A batch's row is filled with the pad token, or after a stop with any control token."""
        if not output or output[-1] not in self._control_ids:
            return output
        end = len(output)
        while end and output[end - 1] == output[-1]:
            end -= 1
        if end and output[end - 1] in self.stop_ids:
            return output[:end]
        if output[-1] in self.stop_ids:
            return output[: end + 1]
        return output[:end] if output[-1] == self._pad_id else output

    def _after_turn(
        self, alone: Prompt | None, followed: Prompt, landmark: str
    ) -> tuple[Prompt, str | None, bool]:
        """All from the turn's end token on, that token, and whether it only closes the turn."""
        if (at := followed.text.find(landmark)) < 0:
            raise RequestError("messages", "cannot follow a turn that the template does not show")
        text = followed.own_text
        last = "" if alone is None else alone.own_text
        last = last[last.find(landmark) :] if landmark in last else ""
        body, *stop_and_more = self.any_stop.split(last, maxsplit=1)
        if body and text.startswith(body.rstrip(), at):
            at += len(body if text.startswith(body, at) else body.rstrip())
        elif found := self.any_stop.search(text, at):
            at = found.start()
        else:
            raise RequestError("messages", "cannot follow a turn that the template never ends")
        if (found := self._any_end.match(text, at)) is None:
            return cut(followed, at), None, False
        following = text[found.end() : found.end() + 200].lstrip()
        closes = bool(stop_and_more) and following.startswith(tuple(self._tokenizer.controls))
        return cut(followed, found.start(1)), found[1], closes

    def _stop_of(self, output: Sequence[int], stops: Sequence[str]) -> str | None:
        """The stop token that ends an output. Its spelling in ordinary tokens is not one."""
        controls, text = self._tokenizer.controls, self._tokenizer.decode(output[-_TAIL:])
        for stop in stops if output else ():
            if (output[-1] == controls[stop]) if stop in controls else text.endswith(stop):
                return stop
        return None

    def _left_open(self, ids: Sequence[int], output: Sequence[int], message: Message) -> str:
        """The text that closes an output with no stop token. A cut call is never made whole."""
        channels = self._channels
        tail = Prompt([TokenSegment.from_ids(output[-_TAIL:], self._tokenizer)]).own_text
        if message.finish_reason in NATURAL_REASONS or message.tool_calls or message.aborted_calls:
            return _unwritten(text_of(channels.end), tail) if isinstance(channels, Elements) else ""
        thought, said = new_landmark(), new_landmark()
        written = channels.write(Message(thought, said), None, "turn")
        to_content, _, after_content = written.rpartition(thought)[2].partition(said)
        # The end token is the template's to give.
        after_content = "" if isinstance(channels, Messages) else after_content
        if not message.content and thought in written:
            closing = to_content + after_content
            unwritten = _unwritten(closing, tail)
            is_begun = bool(closing[: len(closing) - len(unwritten)].strip())
            if is_begun or self._model.read_prompt(ids)[1] == "reasoning":
                return unwritten
        return _unwritten(after_content, tail)

    def _has_control(self, text: str) -> bool:
        return any(token in text for token in self._tokenizer.controls)

    def encode(self, ids: Sequence[int], prompt: Prompt) -> list[int]:
        """As text that follows other tokens, where SentencePiece adds no space."""
        before = TokenSegment((ids[-1],), ())
        return replace(prompt, segments=[before, *prompt.segments]).encode(self._tokenizer)[1:]


def _unwritten(closing: str, output: str) -> str:
    """`closing`, less the beginning of it with which `output` ends."""
    sizes = range(len(closing), -1, -1)
    return next(closing[size:] for size in sizes if output.endswith(closing[:size]))
