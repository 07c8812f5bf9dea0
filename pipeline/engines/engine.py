"""What all engines share: the request, the event stream, and the ways it can break."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Final

import anyio
import anyio.to_thread
from msgspec.structs import replace

from unspool.chunks import ChunkReader, EngineError, LogprobEntries
from unspool.engines.connection import Connection, NotReady
from unspool.engines.context_window import (
    ContextOverflow,
    fit,
    is_overflow,
    raise_if_crowded,
    refit,
)
from unspool.engines.credentials import Secrets, checked_engine_key
from unspool.engines.event_stream import Burst, EventSplitter
from unspool.engines.http_clients import Disconnected
from unspool.engines.turn_end import TurnEnd
from unspool.events import RequestError, TokenDelta, UsageError
from unspool.requests.chat_request import Json
from unspool.stages.lexing.vocabulary import Vocabulary
from unspool.tokenizers.adapt import vocabulary_of

COMMON_OPTIONS: Final = frozenset(
    {"max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "stop", "logprobs"}
    | {"frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias", "ignore_eos"}
)
REQUEST_OPTIONS: Final = ("priority", "cache_salt")
"""Options of vLLM and SGLang that say whose request it is, and not how to sample."""


@dataclass(frozen=True)
class Completion:
    """One request to an engine, before it is put into that engine's words."""

    prompt: str | list[int]
    sampling: Json
    grammar: Json | None
    markers: Collection[str]
    detokenizes: bool
    vocabulary: Vocabulary | None = None
    images: Sequence[str] = ()
    end_tokens: Collection[str] = ()


@dataclass(frozen=True)
class TurnGrammar:
    """A turn's grammars, from its first token or from the end of reasoning. The engine picks."""

    opening: str
    """What the prompt left open. A reasoning parser goes by that."""
    after_reasoning: bool
    """Where the operator says that grammars start, for an engine that cannot tell."""
    expected: Json
    """The grammar for that start."""
    make: Callable[[bool], Json | None]
    _made: dict[bool, Json | None] = field(default_factory=dict)

    async def starting(self, after_reasoning: bool | None) -> Json | None:
        if after_reasoning is None or after_reasoning == self.after_reasoning:
            return self.expected
        if after_reasoning not in self._made:
            self._made[after_reasoning] = await anyio.to_thread.run_sync(self.make, after_reasoning)
        return self._made[after_reasoning]


class Engine(ABC):
    """A running engine. It is not contacted until a stream is read."""

    name: ClassVar[str]
    options: ClassVar[frozenset[str]]
    """The sampling options that it honours."""
    adds_bos: ClassVar[bool] = False
    """It may put BOS before a text prompt, and cannot be told not to."""
    takes_triggers: ClassVar[bool] = False
    """It can leave the model free until a control token, and start a grammar there."""
    takes_images: ClassVar[bool] = False
    knows_model_defaults: ClassVar[bool] = True
    """Its route for text samples as the model's files say. No route for images does."""
    image_placeholders: ClassVar[Mapping[str, str]] = {}
    """What it wants in an image's place, where that is not the model's own placeholder."""
    retokenizes_images: ClassVar[bool] = False
    """It may turn a prompt with images back into text, and so find control tokens in any of it."""

    def __init__(
        self,
        url: str,
        *,
        model: str | None = None,
        api_key: str | None = None,
        timeout: float = 600,
        max_tokens: int = 32_768,
        client: Any = None,
        context_length: int | None = None,
    ) -> None:
        """
        Args:
            url: The server's root, with or without `/v1`.
            model: The engine's name for the model, if it serves several.
            timeout: Seconds of silence, prefill included, after which the engine has stalled.
            max_tokens: For a request that sets none, where the engine's own default is 16.
            client: An `httpx2.AsyncClient`, for a proxy or a private certificate.
            context_length: The window that limits are fitted to. By default the engine is asked.
        """
        if context_length is not None and context_length < 2:
            raise UsageError(f"the context length must be at least 2, not {context_length}")
        api_key = checked_engine_key(api_key)
        self._secrets = Secrets(api_key, url=url)
        self._connection = Connection(url, api_key, timeout, client)
        self._model = {"model": model} if model else {}
        self._max_tokens = max_tokens
        self._context_length = context_length

    @abstractmethod
    def request(self, completion: Completion) -> tuple[str, Json]:
        """The path and the body that ask for raw text, control tokens included, and ids."""

    def complete(
        self,
        prompt: str | Sequence[int],
        *,
        grammar: Json | TurnGrammar | None = None,
        markers: Collection[str] = (),
        end_tokens: Collection[str] = (),
        detokenizes: bool = False,
        tokenizer: Any = None,
        images: Sequence[str] = (),
        burst: Burst | None = None,
        **sampling: Any,
    ) -> AsyncGenerator[TokenDelta, None]:
        """One completion. Closing it early closes the connection, which stops the engine.

        Args:
            grammar: A structural tag, such as `Turn.grammar`.
            markers: The control tokens to keep in the text, such as `Turn.markers`.
            end_tokens: The tokens that end a turn. An engine that writes on past one is stopped.
            detokenizes: The pipeline has a tokenizer, and so can do without the engine's text.
            tokenizer: Gives logprobs the right bytes for tokens that are part of a character.
            images: A URL for each placeholder in a prompt of ids. They are not checked here.
            burst: Has the deltas of one network read merged, and tells when they end.
            sampling: Options by OpenAI's and vLLM's names. `logprobs` counts the alternatives.
        """
        sampling = {name: value for name, value in sampling.items() if value is not None}
        for name in sampling:
            if name not in self.options:
                raise RequestError(name, f"is not an option that can be passed to {self.name}")
        if images and (isinstance(prompt, str) or not self.takes_images):
            raise UsageError("images need a prompt of token ids, and vLLM or SGLang")
        ids = prompt if isinstance(prompt, str | list) else list(prompt)  # choices share it
        vocabulary = None if tokenizer is None else vocabulary_of(tokenizer)
        tag = grammar.expected if isinstance(grammar, TurnGrammar) else grammar
        ends = () if sampling.get("ignore_eos") else end_tokens
        completion = Completion(
            ids, sampling, tag, markers, detokenizes, vocabulary, tuple(images), ends
        )
        return self._stream(
            completion, grammar if isinstance(grammar, TurnGrammar) else None, burst
        )

    def reads_ids_alone(self, completion: Completion) -> bool:
        """Whether the engine's text is so unreliable that the pipeline should make its own."""
        return False

    async def context_length(self) -> int | None:
        """The context window in tokens, or None if the engine cannot say. It is asked once."""
        if self._context_length is None:
            with suppress(NotReady, LookupError, TypeError, AttributeError):
                found = await self._ask_context_length()
                if type(found) is int and found > 1:
                    self._context_length = found
        return self._context_length

    async def _check_ready(self) -> None:
        """Raise `NotReady` unless the engine is healthy and accepts the key. It has no deadline."""
        health = await self._connection.status_of("/health")
        models = await self._connection.status_of("/v1/models") if health in (200, 404) else health
        # `/health` takes no key, and a proxy may pass on only one of the two routes.
        if models != 200 and (health, models) != (200, 404):
            raise NotReady(f"the engine answered with status {models}", models)

    async def _ask_context_length(self) -> object:
        models = (await self._connection.look_up("/v1/models"))["data"]
        named = [model for model in models if model.get("id") == self._model.get("model")]
        # An adapter has no window of its own, and its base model is listed first.
        return (named or models)[0].get("max_model_len") or models[0]["max_model_len"]

    async def _with_adapter(self, completion: Completion) -> Completion:
        """For an engine that does not find the LoRA adapter in the model's name on every route."""
        return completion

    async def _holds_grammar_back(self, completion: Completion, opening: str) -> bool | None:
        """Whether a grammar would start only after reasoning. None if that cannot be found out."""
        return None

    async def _convert_grammar(self, grammar: Json) -> None:  # noqa: B027
        """For an engine with another notation, so that `request` need not block on the work."""

    async def _stream(
        self, completion: Completion, grammar: TurnGrammar | None, burst: Burst | None
    ) -> AsyncGenerator[TokenDelta, None]:
        """Ask with a limit that fits, and with a smaller one if the engine counts otherwise."""
        wanted = completion.sampling.get("max_tokens", self._max_tokens)
        limit, started = fit(wanted, completion.prompt, await self.context_length()), False
        completion = await self._with_adapter(completion)
        if grammar is not None:
            held = await self._holds_grammar_back(completion, grammar.opening)
            completion = dataclasses.replace(completion, grammar=await grammar.starting(held))
        if completion.grammar is not None:
            await self._convert_grammar(completion.grammar)
        alternatives = completion.sampling.get("logprobs")
        entries = LogprobEntries(alternatives, completion.vocabulary)
        ids_alone = self.reads_ids_alone(completion)
        breaks = frozenset(marker[0] for marker in completion.markers)
        end = TurnEnd(completion.end_tokens, completion.vocabulary)
        while True:
            reader = ChunkReader(alternatives is not None, entries, strict=True)
            path, body = self.request(_limited(completion, limit))
            splitter = EventSplitter()
            try:
                async with self._connection.event_stream(path, body) as reply:
                    while not (splitter.done or end.is_overrun) and (block := await reply.read()):
                        events = splitter.feed(block)
                        if len(events) == 1:
                            deltas: Iterable[TokenDelta | None] = (reader.read_event(events[0]),)
                        elif burst is None:
                            deltas = map(reader.read_event, events)
                        else:
                            deltas = burst.begin(events, reader, breaks)
                        for delta in deltas:
                            if delta is not None and end.admits(delta):
                                started = True
                                yield _without_text(delta) if ids_alone else delta
                        if burst is not None and burst.under_way:
                            burst.under_way = False
                            await burst.flush()
                    reply.is_over = splitter.done
                break
            except EngineError as error:
                if isinstance(error, Disconnected) and reader.finished:
                    break
                error.args = (self._secrets.without_keys(str(error)),)  # it may echo the key
                raise_if_crowded(error)
                if not is_overflow(error):
                    raise
                if started:
                    raise ContextOverflow(str(error)) from error
                limit = refit(limit, str(error))
            finally:
                if burst is not None:
                    burst.under_way = False
        is_counted = not (isinstance(completion.prompt, str) or completion.images)
        last = end.finish(reader, len(completion.prompt) if is_counted else None)
        yield _without_text(last) if ids_alone else last

    def _openai_body(self, completion: Completion) -> Json:
        """The request to `/v1/completions` that vLLM and SGLang share."""
        body: Json = {"max_tokens": self._max_tokens, **self._model, **completion.sampling}
        body |= {
            "prompt": completion.prompt,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        body |= {"skip_special_tokens": False, "return_token_ids": True}
        return body | ({"response_format": completion.grammar} if completion.grammar else {})


def _limited(completion: Completion, limit: int) -> Completion:
    sampling = completion.sampling | {"max_tokens": limit}
    if limit != completion.sampling.get("max_tokens") and sampling.get("min_tokens", 0) > limit:
        sampling["min_tokens"] = limit
    return dataclasses.replace(completion, sampling=sampling)


def _without_text(delta: TokenDelta) -> TokenDelta:
    """The stop token's id comes last, and its text is rightly absent."""
    only_the_stop = delta.finish_reason == "stop" and len(delta.token_ids) == 1
    return replace(delta, text=None) if delta.token_ids and not only_the_stop else delta
