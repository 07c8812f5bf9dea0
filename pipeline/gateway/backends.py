"""Where a request's deltas come from: an engine, or a file that stands in for one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Final, NamedTuple

from msgspec.structs import replace

from unspool.continuing.writing import Writer, engine_prompt
from unspool.engines import Engine
from unspool.engines.event_stream import Burst
from unspool.events import UsageError
from unspool.gateway.image_route import ImageRoute
from unspool.gateway.obedience import checked
from unspool.model.loading import Model
from unspool.model.stream_setup import Setup
from unspool.model.turn import Turn, prepare_turn
from unspool.prompts.templates import ChatTemplate
from unspool.recordings import Recording
from unspool.recordings.recording import replay_pipeline
from unspool.requests.chat_body import read_request
from unspool.requests.chat_request import IMAGE_PARTS, ChatRequest, Json, to_json
from unspool.requests.conversation import without_media
from unspool.requests.image_policy import ImagePolicy
from unspool.runtime.compose import Pipeline
from unspool.runtime.inlet import Source
from unspool.salted_cache import salted
from unspool.stages.calls.outbox import CallMode
from unspool.wire.protocol import ClientRequest

_BYTES_A_TOKEN: Final = 3
"""For an estimate with no tokenizer. It errs high on prose, which is the safer side."""


class Run(NamedTuple):
    """One choice of a request."""

    pipeline: Pipeline
    start: Callable[[Burst | None], tuple[Source, Writer | None]]
    """Makes its deltas, for a reader that takes them in bursts or one by one. An engine's come
    with their writer, which can go back for another attempt."""
    prompt_tokens: int


Runs = list[Run]

Backend = Callable[[ClientRequest], Runs]


@dataclass(frozen=True)
class EngineBackend:
    model: Model
    engine: Engine
    after_reasoning: bool
    calls: CallMode
    images: ImageRoute

    def __post_init__(self) -> None:
        """Whether the engine adds BOS depends on the model, so only ids give exactly one."""
        if self.engine.adds_bos and self.model.vocabulary is None and _writes_bos(self.model):
            raise UsageError(
                f"the chat template writes a BOS token, and {self.engine.name} may add a second "
                "one to text: give the model's tokenizer (--tokenizer), so that ids are sent"
            )

    def __call__(self, client_request: ClientRequest) -> Runs:
        request = self.images.admit(read_request(client_request.chat))
        request = without_media(request, IMAGE_PARTS)
        request = _with_known_effort(request, self.model)
        turn, prompt, images = self._prepare(request, client_request)

        def render(request: ChatRequest) -> str | list[int]:
            return self._prepare(request, client_request)[1]

        def start(choice: int, burst: Burst | None) -> tuple[Source, Writer]:
            sampling = self._sampling_defaults(bool(images)) | client_request.sampling
            if "seed" in sampling:
                sampling["seed"] += choice  # or the choices would all be the same
            writer = Writer(turn, self.engine, prompt, sampling, images, burst, render)

            def without_images(request: ChatRequest) -> Source:
                writer.turn, writer.prompt, writer.images = self._prepare(request, client_request)
                return writer.deltas()

            if images:
                return self.images.or_without(writer.deltas(), request, without_images), writer
            return writer.deltas(), writer

        size = _estimate(prompt) if isinstance(prompt, str) else len(prompt)
        pipeline = checked(turn.pipeline, request)
        return [Run(pipeline, partial(start, n), size) for n in range(client_request.n)]

    def _prepare(
        self, request: ChatRequest, client_request: ClientRequest
    ) -> tuple[Turn, str | list[int], list[str]]:
        """The turn, its prompt as the engine takes it, and the URLs of its images."""
        salt = client_request.sampling.get("cache_salt")
        turn = prepare_turn(
            replace(request, cache_salt=salt),
            self.model,
            constrain=True,
            after_reasoning=self.after_reasoning,
            calls=self.calls,
        )
        shown, images = self.images.for_engine(turn.prompt)
        with salted(salt):
            return turn, engine_prompt(turn, shown), images

    def _sampling_defaults(self, has_images: bool) -> Json:
        if self.engine.knows_model_defaults and not has_images:
            return {}
        holders = self.model.vocabulary, self.model.template
        found = (getattr(holder, "config", {}).get("sampling_defaults") for holder in holders)
        return next(filter(None, found), {})


@dataclass(frozen=True)
class ReplayBackend:
    """Gives every valid request the same output, so it needs no prompt and no template."""

    recording: Recording
    setup: Setup
    """That of a plain replay. A request may bring tools of its own, or forbid calls."""

    def __call__(self, client_request: ClientRequest) -> Runs:
        request = ImagePolicy().admit(read_request(client_request.chat), "a replay takes no images")
        request, setup = _with_known_effort(request, self.setup.model), self.setup
        request = without_media(request)
        if request.functions:
            setup = replace(setup, tools=request.all_tools)
        if request.tool_choice.mode == "none":
            setup = replace(setup, tool_choice=request.tool_choice)
        if self.recording.setup is None:
            is_assumed = setup.opening_is_assumed and request.thinking is None
            opening = setup.model.opening(request)
            setup = replace(setup, opening=opening, opening_is_assumed=is_assumed)
        pipeline = replay_pipeline(self.recording, replace(setup, taken_ids=request.call_ids))
        size = _estimate([request.messages, request.tools])
        return [
            Run(pipeline, lambda _: (self.recording.deltas(pace=True), None), size)
            for _ in range(client_request.n)
        ]


def _with_known_effort(request: ChatRequest, model: Model) -> ChatRequest:
    """Clients send the effort words of other models, and their users often cannot change them."""
    if request.effort is None or model.format.prompt is None:
        return request
    word = model.format.prompt.known_effort(request.effort.word, model.files.template)
    return replace(request, effort=None if word is None else request.effort._replace(word=word))


def _writes_bos(model: Model) -> bool:
    renderer, template = model.format.prompt, model.template
    if not isinstance(renderer, ChatTemplate) or template is None:
        return False
    bos = renderer.named_tokens(template).get("bos_token")
    request = read_request({"messages": [{"role": "user", "content": "Hi"}]})
    return bos is not None and model.render(request).text.startswith(bos)


def _estimate(prompt: object) -> int:
    return len(to_json(prompt)) // _BYTES_A_TOKEN + 1
