"""Where a request's deltas come from: an engine, or a file that stands in for one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from unspool.engines import Engine
from unspool.events import RequestError
from unspool.formats import Format, format_for
from unspool.gateway.protocol import Ask
from unspool.prompts.prompt import Template
from unspool.recordings import Recording
from unspool.requests.chat_body import read_request
from unspool.requests.conversation import refuse_media
from unspool.runtime.compose import Pipeline
from unspool.runtime.runner import Source
from unspool.stages.calls.outbox import CallMode
from unspool.stages.ids import random_id
from unspool.turn import prepare, thinking_of

Runs = list[tuple[Pipeline, Source]]
"""For each choice, its pipeline and a source that has not started."""

Backend = Callable[[Ask], Runs]


@dataclass(frozen=True)
class EngineBackend:
    model: str | Format
    engine: Engine
    tokenizer: Any
    template: Template | None
    after_reasoning: bool
    calls: CallMode

    def __call__(self, ask: Ask) -> Runs:
        request = read_request(ask.chat)
        refuse_media(request.conversation)
        for i, tool in enumerate(request.top_level_tools):
            if tool.function is None:
                raise RequestError(f"tools[{i}].type", 'must be "function"')
        turn = prepare(
            request,
            self.model,
            tokenizer=self.tokenizer,
            template=self.template,
            constrain=self.engine.takes_grammar,
            after_reasoning=self.after_reasoning,
            calls=self.calls,
        )
        prompt: str | list[int] = turn.prompt.text
        if self.tokenizer is not None:
            prompt = turn.prompt.encode(self.tokenizer)
        elif quoted := turn.prompt.quoted(turn.markers):
            # The engine would tokenize the text, and let it forge turns and calls.
            problem = f"spell the control token {quoted[0]}, which is safe only with --tokenizer"
            raise RequestError("messages", problem)

        runs: Runs = []
        for choice in range(ask.n):
            sampling = dict(ask.sampling)
            if "seed" in sampling:
                sampling["seed"] += choice  # or the choices would all be the same
            detokenizes = self.tokenizer is not None
            source = self.engine.complete(
                prompt,
                grammar=turn.grammar,
                markers=turn.markers,
                detokenizes=detokenizes,
                **sampling,
            )
            runs.append((turn.pipeline, source))
        return runs


@dataclass(frozen=True)
class ReplayBackend:
    """Gives every valid request the same output, so it needs no prompt and no template."""

    model: str | Format
    recording: Recording
    tokenizer: Any
    calls: CallMode

    def __call__(self, ask: Ask) -> Runs:
        request = read_request(ask.chat)
        refuse_media(request.conversation)
        options: dict[str, Any] = {"new_id": random_id, "calls": self.calls}
        if request.functions:
            options["tools"] = [*request.tools, *request.dynamic_tools]
        if request.tool_choice.mode == "none":
            options["tool_choice"] = "none"
        if self.recording.setup is None:
            options["thinking"] = thinking_of(request, format_for(self.model))
        if self.tokenizer is not None:
            options["tokenizer"] = self.tokenizer
        pipeline = self.recording.pipeline(self.model, **options)
        return [(pipeline, self.recording.deltas(pace=True)) for _ in range(ask.n)]
