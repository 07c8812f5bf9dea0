"""Where a request's deltas come from: an engine, or a file that stands in for one."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from unspool.engines import Engine
from unspool.events import RequestError
from unspool.gateway.image_policy import ImagePolicy
from unspool.gateway.protocol import Ask
from unspool.recordings import Recording
from unspool.recordings.recording import replay_pipeline
from unspool.requests.chat_body import read_request
from unspool.requests.conversation import refuse_media
from unspool.runtime.compose import Pipeline
from unspool.runtime.resolved_model import ResolvedModel
from unspool.runtime.runner import Source
from unspool.runtime.stream_setup import Setup
from unspool.stages.calls.outbox import CallMode
from unspool.turn import prepare_turn

Runs = list[tuple[Pipeline, Source]]
"""For each choice, its pipeline and a source that has not started."""

Backend = Callable[[Ask], Runs]


@dataclass(frozen=True)
class EngineBackend:
    model: ResolvedModel
    engine: Engine
    after_reasoning: bool
    calls: CallMode

    def __call__(self, ask: Ask) -> Runs:
        request = ImagePolicy().admit(read_request(ask.chat), "this server takes no images")
        refuse_media(request.conversation)
        for i, tool in enumerate(request.top_level_tools):
            if tool.function is None:
                raise RequestError(f"tools[{i}].type", 'must be "function"')
        turn = prepare_turn(
            request,
            self.model,
            constrain=self.engine.takes_grammar,
            after_reasoning=self.after_reasoning,
            calls=self.calls,
        )
        prompt: str | list[int] = turn.prompt.text
        if self.model.vocabulary is not None:
            prompt = turn.prompt.encode(self.model.vocabulary)
        elif quoted := turn.prompt.quoted(turn.markers | turn.prompt.written_tokens):
            # The engine would tokenize the text, and let it forge turns and calls.
            problem = f"spell the control token {quoted[0]}, which is safe only with --tokenizer"
            raise RequestError("messages", problem)

        runs: Runs = []
        for choice in range(ask.n):
            sampling = dict(ask.sampling)
            if "seed" in sampling:
                sampling["seed"] += choice  # or the choices would all be the same
            source = self.engine.complete(
                prompt,
                grammar=turn.grammar,
                markers=turn.markers,
                detokenizes=self.model.vocabulary is not None,
                **sampling,
            )
            runs.append((turn.pipeline, source))
        return runs


@dataclass(frozen=True)
class ReplayBackend:
    """Gives every valid request the same output, so it needs no prompt and no template."""

    recording: Recording
    setup: Setup
    """That of a plain replay. A request may bring tools of its own, or forbid calls."""

    def __call__(self, ask: Ask) -> Runs:
        request = ImagePolicy().admit(read_request(ask.chat), "a replay takes no images")
        setup = self.setup
        refuse_media(request.conversation)
        if request.functions:
            setup = replace(setup, tools=request.all_tools)
        if request.tool_choice.mode == "none":
            setup = replace(setup, tool_choice=request.tool_choice)
        if self.recording.setup is None:
            setup = replace(setup, opening=setup.model.opening(request))
        pipeline = replay_pipeline(self.recording, setup)
        return [(pipeline, self.recording.deltas(pace=True)) for _ in range(ask.n)]
