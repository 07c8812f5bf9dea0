"""Takes a request's images from the client to the engine, if the model and the engine take any."""

import dataclasses
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

from unspool.engines import Engine, EngineError
from unspool.engines.context_window import ContextOverflow
from unspool.events import TokenDelta
from unspool.gateway.capacity import prepare_again
from unspool.gateway.failures import without_echo
from unspool.model.loading import Model
from unspool.prompts.prompt import ImageSegment, Prompt, defused
from unspool.requests.chat_request import ChatRequest
from unspool.requests.conversation import images_of
from unspool.requests.image_policy import ImagePolicy
from unspool.runtime.logs import host_logger

_ABOUT_IMAGES: Final = re.compile(r"image|multi-?modal|vision", re.IGNORECASE)

Deltas = AsyncGenerator[TokenDelta, None]


@dataclass(frozen=True)
class ImageRoute:
    model: Model
    engine: Engine
    policy: ImagePolicy

    def admit(self, request: ChatRequest) -> ChatRequest:
        """`request` with only the images that the engine will be sent."""
        if not images_of(request.conversation):
            return request
        return self.policy.admit(request, self._obstacle)

    def for_engine(self, prompt: Prompt) -> tuple[Prompt, list[str]]:
        """The prompt with the engine's placeholders and with no others, and the images' URLs."""
        urls = [image.part.url for image in prompt.images if image.part and image.part.url]
        if not urls:
            return prompt, []
        renamed = self.engine.image_placeholders
        segments = [
            ImageSegment(s.part, renamed.get(s.placeholder, s.placeholder))
            if isinstance(s, ImageSegment)
            else s
            for s in prompt.segments
        ]
        return defused(dataclasses.replace(prompt, segments=segments), self._searched_for), urls

    async def or_without(
        self, deltas: Deltas, request: ChatRequest, start: Callable[[ChatRequest], Any]
    ) -> Deltas:
        """`deltas`; or, if the engine refuses the images, those that `start` gives without them.

        Only the engine knows that a checkpoint has no vision, or that a file is damaged.
        """
        started = False
        try:
            async with aclosing(deltas):
                async for delta in deltas:
                    started = True
                    yield delta
            return
        except EngineError as error:
            if started or (reason := _reason_in(error)) is None:
                raise
            if (logger := host_logger()) is not None:
                said = without_echo(str(error), request.messages)
                logger.warning("images left out", reason=reason, engine_said=said)
        second = await prepare_again(lambda: start(self.policy.admit(request, reason)))
        async with aclosing(second):
            async for delta in second:
                yield delta

    @cached_property
    def _placeholder(self) -> str:
        renderer = self.model.format.prompt
        return (renderer and renderer.image_placeholder(self.model.template)) or ""

    @cached_property
    def _tokens(self) -> list[str]:
        """The control tokens in the placeholder."""
        controls = self.model.vocabulary.controls if self.model.vocabulary else ()
        return [token for token in controls if token in self._placeholder]

    @cached_property
    def _obstacle(self) -> str | None:
        if not self.engine.takes_images:
            return "this server's engine takes no images"
        if self.model.vocabulary is None:
            return "this server has no tokenizer, which images need"
        # Checkpoints with no vision may share a template with those that have it.
        if not self._placeholder or (self.model.template is not None and not self._tokens):
            return "this model takes no images"
        return None

    @cached_property
    def _searched_for(self) -> frozenset[str]:
        assert self.model.vocabulary is not None
        tokens = self.model.vocabulary.controls if self.engine.retokenizes_images else self._tokens
        return frozenset((self._placeholder, *self.engine.image_placeholders.values(), *tokens))


def _reason_in(error: EngineError) -> str | None:
    """Why the engine took no images; None if its error is about something else."""
    if isinstance(error, ContextOverflow):
        return None
    if error.status == 404:
        return "the engine has no route for images (vLLM needs --enable-scale-out)"
    if error.status == 413 or (
        error.status in (400, 422, 500) and _ABOUT_IMAGES.search(str(error))
    ):
        return "the engine refused this request's images"
    return None
