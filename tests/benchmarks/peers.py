"""Drives the unmodified output parsers of vLLM and SGLang as their servers do.

Constructing a peer binds it to a request, `open` builds the state of one stream, and `stream`
feeds that every delta.
"""

import json
import os
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from workloads import FORMATS, Call, Delta, Json, Parse, Request

os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")


class Accumulator:
    """Joins fragments as an OpenAI client does."""

    def __init__(self) -> None:
        self.reasoning: list[str] = []
        self.content: list[str] = []
        self.calls: dict[int, tuple[list[str], list[str]]] = {}

    def call(self, index: int, name: str | None, arguments: str | None) -> None:
        if index not in self.calls:
            self.calls[index] = ([], [])
        names, fragments = self.calls[index]
        if name:
            names.append(name)
        if arguments:
            fragments.append(arguments)

    def result(self) -> Parse:
        calls = (Call("".join(n), "".join(a)) for _, (n, a) in sorted(self.calls.items()))
        return Parse("".join(self.reasoning), "".join(self.content), tuple(calls))


def _chat_fields(request: Request) -> Json:
    tools = {"tools": request.tools, "tool_choice": "auto"} if request.tools else {}
    return {"model": "m", "messages": [{"role": "user", "content": "?"}], "stream": True, **tools}


@cache
def _vllm_tokenizer(tokenizer: Any) -> Any:
    from vllm.tokenizers.hf import get_cached_tokenizer

    return get_cached_tokenizer(tokenizer)  # as its server does at start-up


class Vllm:
    """``Parser.parse_delta``, with the reasoning and tool parsers composed."""

    def __init__(self, request: Request, names: tuple[str, str | None] | None = None) -> None:
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
        from vllm.parser.parser_manager import ParserManager

        tool_name, reasoning_name = names or FORMATS[request.format].vllm_names
        self.parser_class = ParserManager.get_parser(tool_name, reasoning_name, True)
        self.tokenizer = _vllm_tokenizer(request.tokenizer)
        self.prompt_ids = request.prompt_ids
        switches: Json = {}
        if request.thinking is not None:
            switches = {"thinking": request.thinking, "enable_thinking": request.thinking}
        if request.format == "hy_v3":
            switches["reasoning_effort"] = "no_think" if request.thinking is False else "high"
        self.request = ChatCompletionRequest(**_chat_fields(request), chat_template_kwargs=switches)
        self.template_kwargs = self.request.build_chat_params(None, "auto").chat_template_kwargs
        # The server builds one more parser, before generation, to adjust the request.
        parser = self.open()
        parser.set_prompt_token_ids(self.prompt_ids)
        self.request = parser.adjust_request(self.request)

    def open(self) -> Any:
        return self.parser_class(
            self.tokenizer, self.request.tools, chat_template_kwargs=self.template_kwargs
        )

    def stream(self, parser: Any, deltas: Sequence[Delta]) -> Parse:
        out, request, prompt, last = Accumulator(), self.request, self.prompt_ids, len(deltas) - 1
        for i, (text, ids) in enumerate(deltas):
            message = parser.parse_delta(text, ids, request, prompt, finished=i == last)
            if message is None:
                continue
            if message.reasoning:
                out.reasoning.append(message.reasoning)
            if message.content:
                out.content.append(message.content)
            for call in message.tool_calls or ():
                if call.function:
                    out.call(call.index, call.function.name, call.function.arguments)
        return out.result()


def vllm_chunk_encoder(text: str) -> Any:
    """A function that builds and serialises one chunk of content, with vLLM's own types."""
    from vllm.entrypoints.openai.chat_completion import protocol

    def encode() -> str:
        choice = protocol.ChatCompletionResponseStreamChoice(
            index=0, delta=protocol.DeltaMessage(content=text), logprobs=None, finish_reason=None
        )
        chunk = protocol.ChatCompletionStreamResponse(
            id="chatcmpl-0", object="chat.completion.chunk", created=0, choices=[choice], model="m"
        )
        return f"data: {chunk.model_dump_json(exclude_unset=True)}\n\n"

    return encode


class Sglang:
    """``ReasoningParser.parse_stream_chunk``, then the ``FunctionCallParser``.

    The server calls ``parse_stream_segments``; ``parse_stream_chunk`` wraps it.
    """

    def __init__(self, request: Request) -> None:
        from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
        from sglang.srt.function_call.function_call_parser import FunctionCallParser
        from sglang.srt.parser.reasoning_parser import ReasoningParser

        self.tool_name, self.reasoning_name = FORMATS[request.format].sglang_names
        self.tool_class, self.reasoning_class = FunctionCallParser, ReasoningParser
        self.tokenizer, self.thinking = request.tokenizer, request.thinking is not False
        self.request = ChatCompletionRequest(**_chat_fields(request))
        detector = FunctionCallParser.ToolCallParserEnum[self.tool_name]
        self.parses_tools = bool(request.tools) or detector.parses_without_tools()

    def open(self, streaming: bool = True) -> Any:
        reasoner = caller = None
        if self.reasoning_name:
            reasoner = self.reasoning_class(
                self.reasoning_name,
                streaming,
                self.thinking,
                self.request,
                tokenizer=self.tokenizer,
                tool_call_parser_active=self.parses_tools,
            )
        if self.parses_tools:
            caller = self.tool_class(self.request.tools or [], self.tool_name, self.tokenizer)
        return reasoner, caller

    def stream(self, parser: Any, deltas: Sequence[Delta], finish: str = "stop") -> Parse:
        (reasoner, caller), out, last = parser, Accumulator(), len(deltas) - 1
        for i, (text, _) in enumerate(deltas):
            if reasoner:
                thought, text = reasoner.parse_stream_chunk(text)
                if i == last:
                    more_thought, more_text = reasoner.parse_stream_end()
                    thought = (thought or "") + (more_thought or "")
                    text = (text or "") + (more_text or "")
                if thought:
                    out.reasoning.append(thought)
            segments: Iterable[tuple[str, Any]]
            if not caller:
                segments = [(text, ())]
            elif i == last:
                reason = {"type": finish}
                segments = caller.parse_stream_segments(text, finished=True, finish_reason=reason)
            else:
                segments = caller.parse_stream_segments(text)
            for content, calls in segments:
                if content:
                    out.content.append(content)
                for call in calls:
                    out.call(call.tool_index, call.name, call.parameters)
        if caller:
            self._complete_last_call(caller.detector, out)
        return out.result()

    @staticmethod
    def _complete_last_call(detector: Any, out: Accumulator) -> None:
        """The server ends by sending whatever the last call's arguments still lack."""
        parsed = getattr(detector, "prev_tool_call_arr", None) or []
        sent = getattr(detector, "streamed_args_for_tool", None) or []
        index = len(parsed) - 1
        cut_short = getattr(detector, "incomplete_tool_call_indices", ())
        if 0 <= index < len(sent) and index not in cut_short:
            whole = parsed[index].get("arguments", {})
            whole = whole if isinstance(whole, str) else json.dumps(whole, ensure_ascii=False)
            if whole != sent[index] and whole.startswith(sent[index]):
                out.call(index, None, whole.removeprefix(sent[index]))
