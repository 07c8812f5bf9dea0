"""Reads vLLM's chat and Responses requests, and puts our grammar on them."""

import json
from functools import cache
from typing import Any, Final

from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.openai.responses.utils import construct_tool_dicts
from vllm.sampling_params import StructuredOutputsParams

from unspool.events import RequestError
from unspool.formats import Format, Start
from unspool.requests.chat_body import read_request
from unspool.requests.chat_request import Json
from unspool.requests.fields import plain_copy
from unspool.requests.tools import read_choice
from unspool.turn import structural_tag, thinking_of

# vLLM renders the prompt, and takes messages that `read_request` would refuse.
_BODY: Final[Json] = {"messages": [{"role": "user", "content": ""}]}


def tool_fields(request: Any, may_call: bool) -> Json:
    """`tools` and `tool_choice`, in the chat API's shape."""
    if not (may_call and request.tools):
        return {"tools": [], "tool_choice": "none"}
    if isinstance(request, ResponsesRequest):
        tools = construct_tool_dicts(request.tools, request.tool_choice)
    else:
        added = [tool for message in request.messages for tool in message.get("tools") or ()]
        tools = [*request.tools, *added]
    choice = plain_copy(request.tool_choice, "tool_choice")
    return {"tools": plain_copy(tools, "tools"), "tool_choice": choice}


def switch_opens_reasoning(template_options: Json, format: Format) -> bool:
    """For when vLLM does not show the prompt."""
    switches = {
        name: template_options.get(name)
        for name in ("thinking", "enable_thinking", "reasoning_effort")
    }
    request = read_request({**_BODY, "chat_template_kwargs": switches})
    return format.start.opening(thinking_of(request, format)) == "reasoning"


def constrain(
    request: Any, format: Format, tokenizer: Any, may_call: bool, in_reasoning: bool
) -> None:
    """Put on the grammar that the request needs, unless it brings one that only vLLM can apply."""
    body = {
        **_BODY,
        **tool_fields(request, may_call),
        "parallel_tool_calls": request.parallel_tool_calls,
    }
    if (wanted := request.extract_structured_outputs()) is not None:
        schema = {"type": "object"} if wanted.json_object else wanted.json
        if isinstance(schema, dict):
            body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
        elif read_choice(body["tool_choice"]).mode in ("required", "named"):
            raise RequestError("tool_choice", "cannot require a call under this output constraint")
        else:
            return
    tag = structural_tag(body, _starting(format, in_reasoning), tokenizer=tokenizer)
    if tag is None:
        return
    request.structured_outputs = StructuredOutputsParams(structural_tag=json.dumps(tag))
    setattr(request, "text" if isinstance(request, ResponsesRequest) else "response_format", None)
    # Whether vLLM holds a grammar back during reasoning depends on its flags and on the request.
    # This makes it start at the first token in every case, so the grammar covers reasoning.
    request._grammar_from_parser = True


@cache
def _starting(format: Format, in_reasoning: bool) -> Format:
    """A variant that starts where the prompt left off, whatever the thinking switch says."""
    return format.replace(start=Start.REASONING if in_reasoning else Start.CONTENT)
