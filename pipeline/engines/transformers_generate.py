"""A source that runs the `generate` of a transformers model in a thread."""

import importlib
import threading
from collections import deque
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Final

import anyio
import anyio.to_thread

from unspool.events import TokenDelta, Usage, UsageError
from unspool.stages.lexing.delta_types import plain_ids

_CLOSING_SECONDS: Final = 5.0
_DEFAULT_NEW_TOKENS: Final = 20
"""Where transformers stops if nothing sets a limit."""


def from_transformers(model: Any, inputs: Any, **options: Any) -> AsyncGenerator[TokenDelta, None]:
    """The token ids of `model.generate(**inputs, **options)`, as they are sampled.

    `inputs` is one prompt: what a tokenizer returns, a tensor, or a list of ids. The deltas have
    no text, so the pipeline needs `tokenizer=`. Closing the source stops the model.
    """
    if not callable(getattr(model, "generate", None)):
        raise UsageError(f"from_transformers takes a model, not {type(model).__name__}")
    if isinstance(inputs, str | bytes):
        raise UsageError("from_transformers takes the prompt's token ids, not its text")
    if "streamer" in options:
        raise UsageError("from_transformers passes a streamer of its own")
    prompt = inputs if isinstance(inputs, Mapping) else {"input_ids": inputs}
    return _stream(_Generation(model, {**prompt, **options}))


async def _stream(generation: "_Generation") -> AsyncGenerator[TokenDelta, None]:
    thread = threading.Thread(target=generation.run, name="unspool-generate")
    thread.start()
    try:
        while True:
            generation.ready.clear()
            if not generation.results:
                await anyio.to_thread.run_sync(generation.ready.wait, abandon_on_cancel=True)
                continue
            result = generation.results.popleft()
            if isinstance(result, BaseException):
                raise result
            yield result
            if result.finish_reason is not None:
                return
    finally:
        generation.closed = True
        # Wait for the step in progress, so that the model is free for its next caller.
        with anyio.move_on_after(_CLOSING_SECONDS, shield=True):
            await anyio.to_thread.run_sync(thread.join, abandon_on_cancel=True)


class _Closed(BaseException):
    """Unwinds `generate` from inside its streamer."""


class _Generation:
    """One call of `generate`, and its streamer. All the methods run in the model's thread."""

    def __init__(self, model: Any, arguments: dict[str, Any]) -> None:
        self.results: deque[TokenDelta | BaseException] = deque()
        self.ready = threading.Event()
        self.closed = False
        self._model, self._arguments = model, arguments
        self._end_tokens = frozenset(plain_ids(self._setting("eos_token_id")))
        self._prompt_tokens: int | None = None
        self._ids: list[int] = []
        self._sent = 0

    def run(self) -> None:
        try:
            self._model.generate(**self._tensors(), streamer=self)
            self._send(self._last_delta())
        except BaseException as error:
            self._send(error)

    def put(self, value: Any) -> None:
        """Take the prompt, and after it the tokens of each step."""
        if self.closed or not threading.main_thread().is_alive():
            raise _Closed
        rows = value.tolist()
        if len(rows) > 1:
            raise UsageError("a stream has one sequence: pass one prompt, and sample it once")
        ids = plain_ids(rows[0])
        if self._prompt_tokens is None:
            self._prompt_tokens = len(ids)
            return
        self._ids += ids
        # An end token waits to go with the finish reason.
        end = len(self._ids) - self._at_end_token()
        if end > self._sent:
            self._send(TokenDelta(None, self._ids[self._sent : end]))
            self._sent = end

    def end(self) -> None:
        """Part of a streamer. The stream ends only once `generate` has returned."""

    def _send(self, result: TokenDelta | BaseException) -> None:
        self.results.append(result)
        self.ready.set()

    def _tensors(self) -> dict[str, Any]:
        """The arguments, with lists of ids and their masks as tensors on the model's device."""
        arguments = dict(self._arguments)
        for name in ("input_ids", "attention_mask"):
            if isinstance(value := arguments.get(name), list | tuple):
                torch = importlib.import_module("torch")
                arguments[name] = torch.atleast_2d(torch.tensor(value, device=self._model.device))
        return arguments

    def _setting(self, name: str) -> Any:
        if name in self._arguments:
            return self._arguments[name]
        given = getattr(self._arguments.get("generation_config"), name, None)
        own = getattr(getattr(self._model, "generation_config", None), name, None)
        return own if given is None else given

    def _at_end_token(self) -> bool:
        return bool(self._ids) and self._ids[-1] in self._end_tokens

    def _last_delta(self) -> TokenDelta:
        """`generate` does not say why it returned, so its own conditions are checked again."""
        stop = None if self._at_end_token() else self._stop_string()
        by_criteria = self._arguments.get("stopping_criteria") and len(self._ids) < self._limit()
        reason = "stop" if self._at_end_token() or stop or by_criteria else "length"
        usage = Usage(self._prompt_tokens, len(self._ids))
        if getattr(getattr(self._model, "config", None), "is_encoder_decoder", False):
            usage = Usage(None, len(self._ids))  # the streamer saw only the decoder's start
        # As with other engines, the end token is in the ids alone, and never in the text.
        text = "" if self._at_end_token() else None
        return TokenDelta(text, self._ids[self._sent :], reason, stop, usage=usage)

    def _stop_string(self) -> str | None:
        if not (stops := self._setting("stop_strings")):
            return None
        text = self._arguments["tokenizer"].decode(self._ids)
        return next((s for s in ([stops] if isinstance(stops, str) else stops) if s in text), None)

    def _limit(self) -> int:
        if (new_tokens := self._setting("max_new_tokens")) is not None:
            return int(new_tokens)
        if (length := self._setting("max_length")) is not None:
            return int(length) - (self._prompt_tokens or 0)
        return _DEFAULT_NEW_TOKENS
