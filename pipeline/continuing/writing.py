"""Has an engine write a turn, and joins the requests that this takes into one source of deltas.

    The engine is left            The next request goes on
    at the thinking budget        after the marker that closes reasoning, which we write
    at a stop string in           after that string. It stops at the end of reasoning instead,
    reasoning                     and a third request has the caller's stop strings again

The pipeline and a recording see one output, with one finish reason and one usage.
"""

import math
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Final

import anyio.to_thread
from msgspec.structs import replace

from unspool.continuing.so_far import Transcript
from unspool.engines import Engine
from unspool.engines.context_window import ContextOverflow
from unspool.engines.engine import TurnGrammar
from unspool.engines.event_stream import Burst
from unspool.events import Message, RequestError, TokenDelta, Usage
from unspool.events.lexical import CONTENT, REASONING
from unspool.model.turn import Turn, grammar_for, grammar_from
from unspool.prompts.prompt import Prompt, new_landmark
from unspool.requests.chat_request import ChatRequest, Json
from unspool.tokenizers.adapt import tokenizer_of

_BREAK: Final = "\n\n"
"""Ends the sentence that a budget cuts. A marker in mid-sentence might be read as a quotation."""


def engine_prompt(turn: Turn, prompt: Prompt) -> str | list[int]:
    """Token ids; or text, if there is no tokenizer and the text is safe."""
    model = turn.setup.model
    if model.vocabulary is not None:
        return prompt.encode(model.vocabulary)
    tokens = turn.markers.union(prompt.written_tokens, model.spoken.table.unspoken)
    if quoted := prompt.quoted(tokens):
        # The engine would tokenize the text, and let it forge turns and calls.
        problem = f"spell the control token {quoted[0]}, which is safe only with --tokenizer"
        raise RequestError("messages", problem)
    return prompt.text


class Writer:
    """One choice of one request. `grammar` and `sampling` are those of its next request."""

    def __init__(
        self,
        turn: Turn,
        engine: Engine,
        prompt: str | list[int],
        sampling: Json,
        images: Sequence[str] = (),
        burst: Burst | None = None,
        render: Callable[[ChatRequest], str | list[int]] | None = None,
    ) -> None:
        """`render` makes a prompt as `prompt` was made, if that was not just `engine_prompt`."""
        self._render = render or (lambda new: engine_prompt(turn, turn.setup.model.render(new)))
        self._later_prompt: str | list[int] | None = None
        self.turn, self.engine, self.prompt, self.images = turn, engine, prompt, images
        self.sampling = {name: value for name, value in sampling.items() if value is not None}
        self._model, opening = turn.setup.model, turn.setup.opening
        self._vocabulary = self._model.vocabulary
        self.grammar: Json | TurnGrammar | None = None
        if turn.grammar is not None:
            make = partial(grammar_for, turn.request, self._model, opening)
            self.grammar = TurnGrammar(opening, turn.after_reasoning, turn.grammar, make)
        self._guide: Json | None = None
        may_call = bool(turn.request.callable_functions)
        if engine.takes_triggers and may_call and self._vocabulary is not None:
            self._guide = self._model.spoken.guide(self._vocabulary.controls)
        start = REASONING if opening == "reasoning" else CONTENT
        self.transcript = Transcript(turn.pipeline, self._vocabulary, start)
        self._closer = (self._model.spoken.reasoning_markers or ("", ""))[1]
        budget = self.sampling.pop("thinking_budget", None)
        self._budget: float = budget if budget is not None and self._closer else math.inf
        self._next_look = self._budget  # when to see whether the model is still reasoning
        # Deltas that a burst has merged can be cut at the budget only with a tokenizer.
        self._burst = None if self._vocabulary is None and budget is not None else burst
        self._spent = 0  # tokens of all requests, kept or not
        self._first: Usage | None = None  # the first request's, whose prompt is the caller's

    @property
    def room(self) -> int:
        """How many more tokens the turn may have."""
        return int(self.sampling.get("max_tokens", self.engine._max_tokens)) - self._spent

    def grammar_inside(self, opening: str) -> TurnGrammar:
        """The grammar from the turn's start or from within reasoning, where engines differ."""
        turn = self.turn
        make = partial(grammar_from, turn.request, self._model, opening)
        return TurnGrammar(opening, turn.after_reasoning, make(turn.after_reasoning), make)

    def grammar_after_reasoning(self) -> Json:
        return grammar_from(self.turn.request, self._model, "reasoning", after_reasoning=True)

    def show(self, request: ChatRequest) -> None:
        """Go on behind another prompt. The usage still counts the caller's."""
        self._later_prompt = self._render(request)

    def write(self, text: str) -> TokenDelta:
        """Put the format's own text into the model's mouth."""
        vocabulary = self._vocabulary
        ids = [] if vocabulary is None else tokenizer_of(vocabulary).encode(text)
        self.transcript.add(delta := TokenDelta(text, ids))
        self._spent += len(ids)
        return delta

    async def deltas(self, kept: Sequence[TokenDelta] = ()) -> AsyncGenerator[TokenDelta, None]:
        """The turn from its start. `kept` is what the transcript holds of an earlier attempt."""
        for delta in kept:
            yield delta
        stop, add = self.sampling.get("stop"), self.transcript.add
        while True:
            last, before = None, self._spent
            if not self._is_over_budget():
                try:
                    async with aclosing(await self._ask(stop)) as source:
                        async for delta in source:
                            if delta.finish_reason is not None:
                                last = delta
                                continue
                            count = len(delta.token_ids) or 1
                            if self._spent + count < self._next_look:
                                add(delta)
                                self._spent += count
                                yield delta
                                continue
                            for part in self._by_token(delta):
                                add(part)
                                self._spent += len(part.token_ids) or 1
                                yield part
                                if is_over := self._is_over_budget():
                                    break
                            if is_over:
                                break
                except ContextOverflow:
                    if not before:
                        raise
                    last = TokenDelta("", finish_reason="length")  # the turn has filled the window
            self._count(last, before)
            if last is None:
                yield await anyio.to_thread.run_sync(self._close_reasoning)
                stop = self.sampling.get("stop")
            elif last.stop and (cut_off := self._cut_off_in_reasoning(last)):
                add(delta := TokenDelta((last.text or "") + cut_off, last.token_ids))
                yield replace(delta, logprobs=last.logprobs)
                stop = await anyio.to_thread.run_sync(self._pass_stop_string)
            else:
                add(last)
                yield replace(last, usage=self._usage()) if before else last
                return
            if self.room < 1:
                yield TokenDelta("", finish_reason="length", usage=self._usage())
                return
            if self._burst is not None:
                await self._burst.flush()

    async def _ask(self, stop: object) -> AsyncGenerator[TokenDelta, None]:
        prompt = self._later_prompt or self.prompt
        sampling: Json = {**self.sampling, "stop": stop}
        if self._first is not None:
            prompt = await anyio.to_thread.run_sync(self.transcript.after, prompt)
            sampling["max_tokens"] = self.room
            if sampling.get("min_tokens"):
                sampling["min_tokens"] = max(sampling["min_tokens"] - self._spent, 0)
        table, vocabulary = self._model.spoken.table, self._vocabulary
        return self.engine.complete(
            prompt,
            grammar=self.grammar or self._guide,
            markers=self.turn.markers,
            end_tokens=table.final_tokens + (() if vocabulary is None else table.unspoken),
            detokenizes=vocabulary is not None,
            tokenizer=vocabulary,
            images=self.images,
            burst=self._burst,
            **sampling,
        )

    def _by_token(self, delta: TokenDelta) -> list[TokenDelta]:
        """A delta for each token, if those spell its text, so that the budget is kept exactly."""
        if self._vocabulary is None or delta.logprobs is not None:
            return [delta]
        texts = [self._vocabulary.piece(i).decode(errors="replace") for i in delta.token_ids]
        if not delta.text or "".join(texts) != delta.text:
            return [delta]
        return [TokenDelta(text, [i]) for text, i in zip(texts, delta.token_ids, strict=True)]

    def _is_over_budget(self) -> bool:
        """Whether to close the reasoning now. Looks grow rarer, so that time stays linear."""
        if self._spent < self._next_look:
            return False
        reading = self.transcript.read()
        used = self._spent if reading.reasoning_tokens is None else reading.reasoning_tokens
        if reading.channel != REASONING:
            wait = max(self._budget - used, self._spent // 2)
        elif used < self._budget or reading.is_unfinished:
            wait = max(self._budget - used, (used - self._budget) // 2)
        elif self.room > len(self._closer):  # which is at least as long as its tokens are many
            self._next_look = self._spent * 2 + len(self._closer)
            return True
        else:
            wait = math.inf
        self._next_look = self._spent + max(wait, 1)
        return False

    def _close_reasoning(self) -> TokenDelta:
        closer = self._closer
        if self.turn.grammar is not None:
            self.grammar = self.grammar_after_reasoning()
        elif not self.turn.request.callable_functions:  # only an answer can follow, so begin it
            thought, said = new_landmark(), new_landmark()
            turn = self._model.spoken.write(Message(thought, said), thinking=True)
            closer = turn.partition(thought)[2].partition(said)[0].lstrip()
        return self.write(_BREAK + closer if self._spent else closer)

    def _cut_off_in_reasoning(self, last: TokenDelta) -> str | None:
        """The text that a stop string took, if it is no part of the answer."""
        cut_off = self.transcript.cut_off(last)
        reading = self.transcript.read(then=(last.text or "") + (last.stop or ""))
        is_ours = last.stop == self._closer
        return cut_off if is_ours or reading.ends_in_reasoning else None

    def _pass_stop_string(self) -> object:
        """Set the next request's grammar, and return its stop strings."""
        reading = self.transcript.read()
        reasons = reading.channel == REASONING
        if self.turn.grammar is not None:
            inside = partial(self.grammar_inside, "reasoning")
            self.grammar = inside() if reasons else self.grammar_after_reasoning()
        awaits_closer = reasons and not reading.is_unfinished
        return [self._closer] if awaits_closer else self.sampling.get("stop")

    def _count(self, last: TokenDelta | None, before: int) -> None:
        """Take in the usage of a request. One that we hung up on has none."""
        usage = (last and last.usage) or Usage()
        if usage.completion_tokens is not None:
            self._spent = before + usage.completion_tokens
        elif last is not None:
            self._spent += len(last.token_ids)
        if self._first is None:
            self._first = usage
        elif self._first.prompt_tokens is None and usage.prompt_tokens is not None:
            self._first = Usage(max(usage.prompt_tokens - before, 0))

    def _usage(self) -> Usage:
        first = self._first or Usage()
        is_counted = not (isinstance(self.prompt, str) or self.images)
        prompt = len(self.prompt) if is_counted else first.prompt_tokens
        return replace(first, prompt_tokens=prompt, completion_tokens=self._spent)
