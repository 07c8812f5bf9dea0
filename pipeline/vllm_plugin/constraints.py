"""Reads vLLM's chat and Responses requests, and puts our grammar on them."""

import json
from typing import Any

from msgspec.structs import replace
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.openai.responses.utils import construct_tool_dicts
from vllm.sampling_params import StructuredOutputsParams

from unspool.events import RequestError
from unspool.formats.parts.sides import Opening
from unspool.model.loading import Model
from unspool.model.turn import grammar_for
from unspool.requests.chat_body import read_thinking
from unspool.requests.chat_request import ChatRequest, Json, OutputRules, ToolChoice
from unspool.requests.fields import plain_copy
from unspool.requests.tools import check_tools, copy_tools, read_rules


def rules_on_calls(request: Any, may_call: bool) -> OutputRules:
    """The messages are not decoded: vLLM renders them, and takes some that we would refuse."""
    if not (may_call and request.tools):
        return OutputRules(tool_choice=ToolChoice("none"))
    if isinstance(request, ResponsesRequest):
        given = construct_tool_dicts(request.tools, request.tool_choice)
    else:
        added = [tool for message in request.messages for tool in message.get("tools") or ()]
        given = [*request.tools, *added]
    tools = copy_tools(given or [])
    choice = plain_copy(request.tool_choice, "tool_choice")
    return read_rules(tools, choice, request.parallel_tool_calls)


def opening_by_switch(template_options: Json, model: Model) -> Opening:
    """For when vLLM does not show the prompt."""
    thinking, effort = read_thinking(template_options, {})
    return model.opening(ChatRequest(thinking=thinking, effort=effort))


def constrain(request: Any, model: Model, may_call: bool, opening: Opening) -> None:
    """Put on the grammar that the request needs, unless it brings one that only vLLM can apply."""
    rules = rules_on_calls(request, may_call)
    check_tools(rules.all_tools, "tools", set())
    plain_copy([tool.given for tool in rules.all_tools], "tools")  # refuses what nests too deeply
    if (wanted := request.extract_structured_outputs()) is not None:
        schema = {"type": "object"} if wanted.json_object else wanted.json
        if isinstance(schema, dict):
            schema = plain_copy(schema, "response_format")
            rules = replace(rules, response_format="json_schema", response_schema=schema)
        elif rules.tool_choice.forces_a_call:
            raise RequestError("tool_choice", "cannot require a call under this output constraint")
        else:
            return
    tag = grammar_for(replace(rules, cache_salt=request.cache_salt), model, opening)
    if tag is None:
        return
    request.structured_outputs = StructuredOutputsParams(structural_tag=json.dumps(tag))
    setattr(request, "text" if isinstance(request, ResponsesRequest) else "response_format", None)
    # Whether vLLM holds a grammar back during reasoning depends on its flags and on the request.
    # This makes it start at the first token in every case, so the grammar covers reasoning.
    request._grammar_from_parser = True
