"""What all engines share: the request, the event stream, and the ways it can break."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Final

from msgspec.structs import replace

from unspool.events import RequestError, TokenDelta, UsageError
from unspool.recordings.chunks import ChunkReader, EngineError, error_message
from unspool.requests.chat_request import Json
from unspool.runtime.extras import needs_extra
from unspool.wire.encoder import to_json

COMMON_OPTIONS: Final = frozenset(
    {"max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "stop", "logprobs"}
    | {"frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias", "ignore_eos"}
)
_MAX_ERROR_BYTES: Final = 65_536
_MAX_EVENT_BYTES: Final = 64 * 2**20


@dataclass(frozen=True)
class Completion:
    """One request to an engine, before it is put into that engine's words."""

    prompt: str | list[int]
    sampling: Json
    grammar: Json | None
    markers: Collection[str]
    detokenizes: bool


class Engine(ABC):
    """A running engine. It is not contacted until a stream is read."""

    name: ClassVar[str]
    options: ClassVar[frozenset[str]]
    """The sampling options that it honours."""
    takes_grammar: ClassVar[bool] = True

    def __init__(
        self,
        url: str,
        *,
        model: str | None = None,
        api_key: str | None = None,
        timeout: float = 600,
        max_tokens: int = 32_768,
        client: Any = None,
    ) -> None:
        """
        Args:
            url: The server's root, with or without `/v1`.
            model: The engine's name for the model, if it serves several.
            timeout: Seconds of silence, prefill included, after which the engine has stalled.
            max_tokens: For a request that sets none, where the engine's own default is 16.
            client: An `httpx2.AsyncClient`, for a proxy or a private certificate.
        """
        with needs_extra("serve"):
            import httpx2

        if not url.startswith(("http://", "https://")):
            raise UsageError(f"an engine's URL must begin with http:// or https://, not {url!r}")
        self._url = url.rstrip("/").removesuffix("/v1")
        self._model = {"model": model} if model else {}
        self._max_tokens = max_tokens
        self._headers = {"content-type": "application/json"}
        if api_key:
            self._headers["authorization"] = f"Bearer {api_key}"
        self._timeout = httpx2.Timeout(timeout, connect=min(timeout, 10))
        self._client = client
        self._tls = httpx2.create_ssl_context()  # slow to make, so made once

    @abstractmethod
    def request(self, completion: Completion) -> tuple[str, Json]:
        """The path and the body that ask for raw text, control tokens included, and ids."""

    def complete(
        self,
        prompt: str | Sequence[int],
        *,
        grammar: Json | None = None,
        markers: Collection[str] = (),
        detokenizes: bool = False,
        **sampling: Any,
    ) -> AsyncGenerator[TokenDelta, None]:
        """One completion. Closing it closes the connection, which stops the engine.

        Args:
            grammar: A structural tag, such as `Turn.grammar`.
            markers: The control tokens to keep in the text, such as `Turn.markers`.
            detokenizes: The pipeline has a tokenizer, and so can do without the engine's text.
            sampling: Options by OpenAI's and vLLM's names. `logprobs` counts the alternatives.
        """
        sampling = {name: value for name, value in sampling.items() if value is not None}
        for name in sampling:
            if name not in self.options:
                raise RequestError(name, f"is not an option that can be passed to {self.name}")
        if grammar is not None and not self.takes_grammar:
            raise UsageError(f"{self.name} takes no structural tags")
        ids = prompt if isinstance(prompt, str) else list(prompt)
        return self._stream(Completion(ids, sampling, grammar, markers, detokenizes))

    def reads_ids_alone(self, completion: Completion) -> bool:
        """Whether the engine's text is so unreliable that the pipeline should make its own."""
        return False

    async def _stream(self, completion: Completion) -> AsyncGenerator[TokenDelta, None]:
        import httpx2

        reader = ChunkReader(logprobs="logprobs" in completion.sampling)
        ids_alone = self.reads_ids_alone(completion)
        try:
            async with (
                self._connect() as client,
                aclosing(await self._open(client, completion)) as response,
            ):
                events: Any = aiter(httpx2.EventSource(response, max_event_size=_MAX_EVENT_BYTES))
                async with aclosing(events):
                    async for event in events:
                        if event.data == "[DONE]":
                            break
                        if event.data and (delta := reader.read(json.loads(event.data))):
                            yield _without_text(delta) if ids_alone else delta
        except httpx2.TimeoutException as error:
            if not reader.finished:
                raise EngineError(f"the engine stalled ({type(error).__name__})", 504) from error
        except httpx2.HTTPError as error:
            if not reader.finished:
                cause = str(error) or type(error).__name__
                raise EngineError(f"the connection to the engine failed: {cause}") from error
        except ValueError as error:
            raise EngineError(f"the engine sent an event that cannot be read: {error}") from error
        yield _without_text(reader.finish()) if ids_alone else reader.finish()

    def _connect(self) -> Any:
        """A client for each stream: a shared pool looks at all its connections for each request."""
        import httpx2

        if self._client is not None:
            return nullcontext(self._client)
        return httpx2.AsyncClient(verify=self._tls, trust_env=False)

    async def _open(self, client: Any, completion: Completion) -> Any:
        path, body = self.request(completion)
        request = client.build_request(
            "POST",
            self._url + path,
            content=to_json(body),
            headers=self._headers,
            timeout=self._timeout,
        )
        response = await client.send(request, stream=True)
        if response.status_code == 200:
            return response
        data = b""
        async with aclosing(response), aclosing(response.aiter_bytes()) as blocks:
            async for block in blocks:
                if len(data := data + block) > _MAX_ERROR_BYTES:
                    break
        said: Any = data.decode(errors="replace")
        with suppress(ValueError):
            said = json.loads(said)
        message = (
            f"the engine refused the request ({response.status_code}): {error_message(said):.1000}"
        )
        raise EngineError(message, response.status_code)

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


def _without_text(delta: TokenDelta) -> TokenDelta:
    """The stop token's id comes last, and its text is rightly absent."""
    only_the_stop = delta.finish_reason == "stop" and len(delta.token_ids) == 1
    return replace(delta, text=None) if delta.token_ids and not only_the_stop else delta
