"""vLLM's `Parser` interface, over one pass of the pipeline."""

import time
from collections.abc import Sequence
from typing import Any, ClassVar

from vllm.entrypoints.generate.base.protocol import DeltaMessage, FunctionCall
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.exceptions import GenerationError, VLLMValidationError
from vllm.parser.abstract_parser import Parser as VllmParser

from unspool.events import (
    CallAborted,
    CallEnd,
    ContentDelta,
    Finish,
    Frame,
    ReasoningDelta,
    RequestError,
    TokenDelta,
)
from unspool.formats import Format
from unspool.formats.parts.sides import Opening
from unspool.model.stock_stages import stock_pipeline
from unspool.model.stream_setup import Setup
from unspool.runtime.compose import Pipeline
from unspool.runtime.push import Parser
from unspool.tokenizers.adapt import vocabulary_of
from unspool.vllm_plugin.constraints import constrain, opening_by_switch, rules_on_calls
from unspool.vllm_plugin.delta_messages import call_ids_in, gather, mixed_message
from unspool.vllm_plugin.reasoning_boundary import opens_reasoning, served_model
from unspool.wire.encoder import KEEP_ALIVE
from unspool.wire.outcomes import TurnFailed, outcome


class PipelineParser(VllmParser):
    """vLLM makes one to adjust a request, and one for each choice of its response."""

    format: ClassVar[Format | str]
    keep_alive: ClassVar[float] = KEEP_ALIVE
    always_adjust_request = True  # markers must survive under tool_choice="none" too

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        self._model = served_model(self.format, tokenizer)
        self._vocabulary = vocabulary_of(tokenizer)
        self._template_options = kwargs.get("chat_template_kwargs") or {}
        self._may_call = self.tool_parser_cls is not None
        self._prompt: Sequence[int] | None = None
        self._stream: Parser | None = None
        self._tokens = self._reasoning_tokens = 0
        self._silent_since: float | None = None
        self._has_called = False
        self._aborted: list[CallAborted] = []

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._prompt = prompt_token_ids or None

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        return not opens_reasoning(input_ids, self._model)

    def adjust_request(self, request: Any) -> Any:
        request.skip_special_tokens = request.spaces_between_special_tokens = False
        if request._grammar_from_parser:
            return request
        try:
            constrain(request, self._model, self._may_call, self._opening())
        except RequestError as error:
            raise VLLMValidationError(str(error), parameter=error.field) from error
        return request

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: Sequence[int],
        request: Any,
        prompt_token_ids: Sequence[int] | None = None,
        *,
        finished: bool,
    ) -> Any:
        if self._stream is None:
            self._prompt = prompt_token_ids or self._prompt
            self._stream = self._pipeline(request).parser()
            self._tokens = self._reasoning_tokens = 0
            self._has_called, self._aborted = False, []
        silent_since, self._silent_since = self._silent_since, None
        tokens = len(delta_token_ids)
        self._tokens += tokens
        if finished:
            stream, self._stream = self._stream, None
            frame = self._finish(stream, delta_text, delta_token_ids)
        else:
            frame = self._stream.feed(TokenDelta(delta_text, tuple(delta_token_ids)))
            # Nearly every step gives nothing, or one piece of text.
            if not frame:
                return self._keep_alive(request, silent_since)
            event = frame[0] if len(frame) == 1 else None
            if type(event) is ContentDelta and event.text:
                return DeltaMessage(content=event.text)
            if type(event) is ReasoningDelta and event.text and request.include_reasoning:
                self._reasoning_tokens += tokens
                return DeltaMessage(reasoning=event.text)
            self._tally(frame)
        reasoning, content, calls = gather(frame)
        if reasoning and not finished:
            self._reasoning_tokens += tokens  # an estimate, until the end
        message = mixed_message(reasoning if request.include_reasoning else "", content, calls)
        return message if message or finished else self._keep_alive(request, silent_since)

    def parse(
        self,
        model_output: str,
        request: Any,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> tuple[str | None, str | None, list[Any]]:
        self._tokens = len(model_output_token_ids)
        self._has_called, self._aborted = False, []
        frame = self._finish(self._pipeline(request).parser(), model_output, model_output_token_ids)
        reasoning, content, calls = gather(frame)
        made = [FunctionCall(id=c.id, name=c.name, arguments=c.arguments) for c in calls]
        return reasoning or None, content or None, made

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        if len(token_ids) == self._tokens:
            return self._reasoning_tokens
        # vLLM asks about tokens that it did not have us parse.
        pipeline = stock_pipeline(Setup(self._model, self._opening()))
        usage = pipeline.parse(token_ids, "length").usage
        return (usage and usage.reasoning_tokens) or 0

    def _keep_alive(self, request: Any, silent_since: float | None) -> Any:
        """For a step with nothing to send: None, or an empty delta once the silence is long."""
        now = time.monotonic()
        self._silent_since = now if silent_since is None else silent_since
        if now - self._silent_since < self.keep_alive:
            return None
        self._silent_since = now
        if isinstance(request, ChatCompletionRequest):
            return DeltaMessage()
        return DeltaMessage(reasoning="")  # the one empty delta that vLLM's Responses passes on

    def _tally(self, frame: Frame) -> None:
        self._has_called |= any(type(event) is CallEnd for event in frame)
        self._aborted += [event for event in frame if type(event) is CallAborted]

    def _opening(self) -> Opening:
        if self._prompt:
            return self._model.read_prompt(self._prompt)[1]
        return opening_by_switch(self._template_options, self._model)

    def _pipeline(self, request: Any) -> Pipeline:
        setup = Setup(
            self._model,
            "turn" if self._reasoning_is_ruled_out(request) else self._opening(),
            # vLLM can take back no fragment, and would finish a failed call with "tool_calls".
            calls="complete",
            constrained=request._grammar_from_parser,
            taken_ids=call_ids_in(request),
        )
        return stock_pipeline(setup.under(rules_on_calls(request, self._may_call)))

    def _reasoning_is_ruled_out(self, request: Any) -> bool:
        """Whether vLLM constrains the answer from the first token, though reasoning is open."""
        wanted = request.extract_structured_outputs()
        if wanted is None or wanted.structural_tag is not None:
            return False
        hidden = not request.include_reasoning and isinstance(request, ChatCompletionRequest)
        return hidden or self.reasoning_parser_cls is None

    def _finish(self, stream: Parser, text: str, ids: Sequence[int]) -> Frame:
        """The last frame. Raises if all calls failed: vLLM would end that as a plain answer."""
        stopped = bool(ids) and self._ends_turn(ids[-1])
        with stream:
            frame = stream.feed(TokenDelta(text, tuple(ids), "stop" if stopped else None))
            # What only the cut aborts is no fault of the model's, and vLLM reports the cut.
            cut = [] if stopped else stream.feed(TokenDelta("", (), "length"))
            (frame if stopped else cut).extend(stream.finish())
        self._tally(frame + [event for event in cut if type(event) is CallEnd])
        try:
            outcome("stop", self._has_called, self._aborted)
        except TurnFailed as failure:
            raise GenerationError(str(failure)) from None
        frame += cut
        for event in frame:
            if type(event) is Finish:
                self._reasoning_tokens = (event.usage and event.usage.reasoning_tokens) or 0
        return frame

    def _ends_turn(self, token: int) -> bool:
        """vLLM does not say why an output ended, but its last token shows a natural stop."""
        table = self._model.spoken.table
        stops = map(self._vocabulary.controls.get, (*table.end_tokens, *table.unspoken))
        return token in (*stops, getattr(self.model_tokenizer, "eos_token_id", None))
