"""One conversation as token ids, for training on what a model sampled."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from unspool.events import Message, RequestError, UsageError
from unspool.model.loading import ModelSource, load
from unspool.model.stock_stages import stock_pipeline
from unspool.model.stream_setup import Setup
from unspool.prompts.model_files import TemplateSource
from unspool.prompts.prompt import Prompt, new_landmark
from unspool.requests.chat_body import ENDINGS, read_request
from unspool.requests.chat_request import ChatMessage, ChatRequest, Json, TextPart
from unspool.requests.conversation import read_conversation
from unspool.requests.fields import decode, plain_copy
from unspool.rollouts.seams import Seams
from unspool.rollouts.short_history import ShortHistory, stand_in
from unspool.runtime.compose import token_ids
from unspool.tokenizers.adapt import tokenizer_of


class Rollout:
    """The ids of a conversation, in which sampled tokens are never rendered or tokenized again.

    Args:
        request: An OpenAI chat body, which gives the first prompt.
        model: A `Model`, or a name for `load`.
        tokenizer: The model's tokenizer, unless `model` brings it.
        template: The chat template (Jinja text, its file or a folder), as for `render`.
    """

    def __init__(
        self,
        request: Mapping[str, Any],
        model: ModelSource,
        *,
        tokenizer: Any = None,
        template: TemplateSource | None = None,
    ) -> None:
        self._model = load(model, tokenizer, template).with_files
        if self._model.vocabulary is None:
            raise self._model.files.tokenizer_error or UsageError("a Rollout needs tokenizer=")
        self._tokenizer = tokenizer_of(self._model.vocabulary)
        self._ids: list[int] = []
        self._mask: list[bool] = []
        body: Json = plain_copy(request, "request")
        first = read_request(body)
        prompt = self._model.render(first)
        self._begin_turn(first, prompt, 0, prompt.encode(self._tokenizer))
        self._seams = Seams(self._model, self._tokenizer)

        # Only the first prompt may end in another way than with a generation prompt.
        for place in (body, body.get("chat_template_kwargs") or {}):
            for name in ENDINGS:
                place.pop(name, None)
        self._is_prefilled = first.continues is not None
        past = first.messages[: -1 if self._is_prefilled else None]
        self._history = ShortHistory(self._model, body, past)
        """What came before the latest output."""
        self._message: Message | None = None
        self._output = slice(0, 0)
        """Where the latest output lies in the ids."""
        self._added: list[Json] | None = None
        """The messages since then; None until the next turn has been begun."""
        self._next_history = self._history

    @property
    def ids(self) -> list[int]:
        """All tokens so far: the engine's next prompt, and in the end the training sequence."""
        return list(self._ids)

    @property
    def mask(self) -> list[bool]:
        """For each of `ids`, whether it was sampled."""
        return list(self._mask)

    @property
    def stop_token_ids(self) -> list[int]:
        """The tokens at which the engine must stop."""
        return list(self._seams.stop_ids)

    def add_output(self, token_ids: Sequence[int], finish_reason: str = "stop") -> Message:
        """Append what the engine sampled, with or without its stop token, and parse it.

        Padding is left out. Straight after an output that was cut, it continues that turn, and
        returns all of it.
        """
        sampled, start = self._seams.unpadded(_sampled(token_ids)), len(self._ids)
        if self._message is not None and self._added is None:
            if self._seams.has_ended(self._ids[self._output], self._message):
                raise UsageError("the turn has ended: call add_messages before the next add_output")
            start = self._output.start
        message = stock_pipeline(self._setup).parse(self._ids[start:] + sampled, finish_reason)
        self._add_turn(sampled, message, start)
        return message

    def add_messages(self, messages: Sequence[Mapping[str, Any]]) -> None:
        """Append tool results or a user's turn, and then the next generation prompt.

        Several calls in a row give the same ids as one call with all their messages. They may
        begin with the message that `add_output` returned, which is not added again.
        """
        given = decode(plain_copy(messages, "messages"), list[Any], "messages")
        new = [message.given for message in read_conversation(given)] if given else []
        if self._message is not None and not self._added and new and new[0]["role"] == "assistant":
            if not _repeats(read_conversation(new)[0], self._message):
                problem = "is not the turn that add_output added: give only what follows that"
                raise RequestError("messages[0]", problem)
            if not (new := new[1:]):
                return
        self._follow_with([*(self._added or ()), *new])

    def _add_turn(self, sampled: list[int], message: Message, start: int) -> None:
        self._ids += sampled
        self._mask += [True] * len(sampled)
        self._message, self._output = message, slice(start, len(self._ids))
        self._history, self._added = self._next_history, None

    def _follow_with(self, added: list[Json], add_generation_prompt: bool = True) -> None:
        """Put `added` in the place of all that follows the latest output."""
        history = self._history
        if self._message is None:
            if self._is_prefilled:
                raise UsageError("the final message is to be continued: call add_output first")
            request = history.request(added)
            prompt = self._model.render(request, add_generation_prompt)
            self._begin_turn(request, prompt, 0, prompt.encode(self._tokenizer))
            history = replace(history, kept=[*history.kept, *added])
        else:
            landmark, end = new_landmark(), self._output.stop
            turn = stand_in(self._message, added, landmark)
            request = history.request([turn, *added])
            prompt = self._model.render(request, add_generation_prompt)
            ids = self._ids if end == len(self._ids) else self._ids[:end]  # a copy is not linear
            output, alone = ids[self._output], history.ending_with(turn)
            seam = self._seams.between(ids, output, self._message, alone, prompt, landmark)
            self._begin_turn(request, prompt, end, seam)
            history = history.with_exchange([turn, *added])
        self._added, self._next_history = added, history

    def _begin_turn(self, request: ChatRequest, prompt: Prompt, at: int, ids: list[int]) -> None:
        """Put unsampled `ids` in the place of all from `at` on. They end as `prompt` does."""
        self._model, opening = self._model.read_turn(request, prompt)
        self._setup = Setup(self._model, opening).under(request)
        self._ids[at:], self._mask[at:] = ids, [False] * len(ids)


def _repeats(given: ChatMessage, sampled: Message) -> bool:
    text = "".join(part.text for part in given.content if isinstance(part, TextPart))
    names = [call.name for call in sampled.tool_calls]
    return text.strip() == sampled.content.strip() and [c.name for c in given.calls] == names


def _sampled(ids: Any) -> list[int]:
    try:
        if not isinstance(ids, str):
            return token_ids(ids, "token_ids")
    except UsageError:
        pass
    raise UsageError(f"token_ids must be a sequence of integers, not this {type(ids).__name__}")
