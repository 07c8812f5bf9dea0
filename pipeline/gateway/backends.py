"""Where a request's deltas come from: an engine, or a file that stands in for one."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Final, NamedTuple

from msgspec.structs import replace

from unspool.engines import Engine
from unspool.engines.engine import TurnGrammar
from unspool.engines.event_stream import Burst
from unspool.events import RequestError, UsageError
from unspool.gateway.image_route import ImageRoute
from unspool.gateway.obedience import checked
from unspool.model.loading import Model
from unspool.model.stream_setup import Setup
from unspool.model.turn import Turn, grammar_for, prepare_turn
from unspool.prompts.templates import ChatTemplate
from unspool.recordings import Recording
from unspool.recordings.recording import replay_pipeline
from unspool.requests.chat_body import read_request
from unspool.requests.chat_request import IMAGE_PARTS, ChatRequest, Json, to_json
from unspool.requests.conversation import without_media
from unspool.requests.image_policy import ImagePolicy
from unspool.runtime.compose import Pipeline
from unspool.runtime.inlet import Source
from unspool.stages.calls.outbox import CallMode
from unspool.tokenizers.id_cache import salted
from unspool.wire.protocol import ClientRequest

_BYTES_A_TOKEN: Final = 3
"""For an estimate with no tokenizer. It errs high on prose, which is the safer side."""


class Run(NamedTuple):
    """One choice of a request."""

    pipeline: Pipeline
    source: Callable[[Burst | None], Source]
    """Makes its deltas, for a reader that takes them in bursts or one by one."""
    prompt_tokens: int
    again: "Callable[[int], Run] | None" = None
    """Makes the run that follows so many whose calls were invalid."""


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
        return self._runs(request, client_request, range(client_request.n))

    def _again(
        self, request: ChatRequest, client_request: ClientRequest, choice: int, failures: int
    ) -> Run:
        """The model meant to call, so now it must, and validly."""
        seeds = [choice + failures * client_request.n]
        if not request.tool_choice.forces_a_call:
            required = request.tool_choice._replace(mode="required")
            with suppress(RequestError):  # no grammar can be made for these tools
                return self._runs(replace(request, tool_choice=required), client_request, seeds)[0]
        return self._runs(request, client_request, seeds)[0]

    def _source(
        self, client_request: ClientRequest, choice: int, burst: Burst | None, request: ChatRequest
    ) -> Source:
        return self._runs(request, client_request, [choice])[0].source(burst)

    def _runs(
        self, request: ChatRequest, client_request: ClientRequest, choices: Iterable[int]
    ) -> Runs:
        turn = prepare_turn(
            request,
            self.model,
            constrain=True,
            after_reasoning=self.after_reasoning,
            calls=self.calls,
        )
        shown, images = self.images.for_engine(turn.prompt)
        prompt: str | list[int] = shown.text
        if self.model.vocabulary is not None:
            with salted(client_request.sampling.get("cache_salt")):
                prompt = shown.encode(self.model.vocabulary)
        elif quoted := turn.prompt.quoted(
            turn.markers.union(turn.prompt.written_tokens, self.model.spoken.table.unspoken)
        ):
            # The engine would tokenize the text, and let it forge turns and calls.
            problem = f"spell the control token {quoted[0]}, which is safe only with --tokenizer"
            raise RequestError("messages", problem)

        size = _estimate(prompt) if isinstance(prompt, str) else len(prompt)
        grammar = self._grammar(request, turn)
        table = self.model.spoken.table
        ends = table.final_tokens + (() if self.model.vocabulary is None else table.unspoken)

        def start(choice: int, burst: Burst | None) -> Source:
            sampling = self._sampling_defaults(bool(images)) | client_request.sampling
            if "seed" in sampling:
                sampling["seed"] += choice  # or the choices would all be the same
            source = self.engine.complete(
                prompt,
                grammar=grammar,
                markers=turn.markers,
                end_tokens=ends,
                detokenizes=self.model.vocabulary is not None,
                tokenizer=self.model.vocabulary,
                images=images,
                burst=burst,
                **sampling,
            )
            if images:
                source = self.images.or_without(
                    source, request, partial(self._source, client_request, choice, burst)
                )
            return source

        runs: Runs = []
        pipeline = checked(turn.pipeline, request)
        for choice in choices:
            again = (
                partial(self._again, request, client_request, choice) if request.functions else None
            )
            runs.append(Run(pipeline, partial(start, choice), size, again))
        return runs

    def _sampling_defaults(self, has_images: bool) -> Json:
        if self.engine.knows_model_defaults and not has_images:
            return {}
        holders = self.model.vocabulary, self.model.template
        found = (getattr(holder, "config", {}).get("sampling_defaults") for holder in holders)
        return next(filter(None, found), {})

    def _grammar(self, request: ChatRequest, turn: Turn) -> TurnGrammar | None:
        if turn.grammar is None:
            return None
        model, opening = self.model.read_turn(request, turn.prompt)
        make = partial(grammar_for, request, model, opening)
        return TurnGrammar(opening, self.after_reasoning, turn.grammar, make)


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
            Run(pipeline, lambda _: self.recording.deltas(pace=True), size)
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
