"""Fails a turn that its grammar could not have produced.

An engine does not say that it has ignored a grammar: some servers drop the field, and llama-server
writes freely if it cannot read one. So the output is judged, by what a grammar always enforces.
"""

import json
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from functools import partial
from typing import Any, Final

from unspool.events import (
    CallAborted,
    CallStart,
    Code,
    ContentDelta,
    Finish,
    Frame,
    RequestError,
    SourceError,
)
from unspool.grammars.grammar_request import enforced_schema
from unspool.grammars.literal_values import forms
from unspool.requests.chat_request import OutputRules
from unspool.requests.validation import SchemaCheck
from unspool.runtime.compose import Pipeline
from unspool.stages import check_calls
from unspool.stages.calls.schema import read_schema
from unspool.stages.calls.shapes import Schema, Shape, json_type

_STARTS: Final = {"object": "{", "array": "[", "string": '"', "boolean": "tf", "null": "n"}
"""The first character of each kind of JSON value, but for numbers."""
_LONGEST_MARKER: Final = 64
"""A marker that the token limit cuts short may come out as content."""


class GrammarIgnored(SourceError):
    code = "grammar_ignored"

    def __init__(self, fault: str) -> None:
        super().__init__(
            f"The engine ignored the request's grammar, and {fault}. It must be a vLLM, SGLang or "
            "llama-server that enforces grammars, and of the kind that --engine says."
        )


def checked(pipeline: Pipeline, rules: OutputRules) -> Pipeline:
    """`pipeline`, which raises `GrammarIgnored` in place of output that breaks `rules`."""
    strict = {f["name"]: enforced_schema(f) for f in rules.callable_functions if f.get("strict")}
    if strict:
        check = partial(_check_arguments, strict)
        pipeline |= partial(check_calls, check=check, code=Code.INVALID_ARGUMENTS)
    if rules.functions and rules.tool_choice.mode == "none":
        pipeline |= _expect_text
    if rules.tool_choice.forces_a_call:
        return pipeline | _expect_call
    if rules.response_format != "text":
        schema = {"type": "object"} if rules.response_schema is None else rules.response_schema
        return pipeline | partial(_expect_json, schema=read_schema(schema))
    return pipeline


def _check_arguments(
    schemas: Mapping[str, Any], name: str, arguments: dict[str, Any]
) -> str | None:
    """What no grammar enforces, such as `multipleOf`, is the model's fault and aborts the call."""
    if name not in schemas:
        return None
    schema = read_schema(schemas[name])
    # Arguments are an object even where their schema says otherwise.
    if any(kind == "object" for _, kind in forms(schema)) and not _fits(arguments, schema):
        raise GrammarIgnored("a strict tool's arguments do not fit its schema")
    try:
        return SchemaCheck({name: schemas[name]})(name, arguments)
    except RequestError:  # a schema that `jsonschema` refuses is held only by its grammar
        return None


async def _expect_call(frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
    """Content waits for the call. A grammar allows none before it, or just a preamble."""
    held: list[Frame] = []
    has_call = False
    async for frame in frames:
        has_call = has_call or _has_call(frame)
        finish = _finish_in(frame)
        if finish and finish.natural and not has_call:
            raise GrammarIgnored("the model made no call, though tool_choice requires one")
        held.append(frame)
        if has_call or finish or not _content_of(held[0]):
            for waiting in held:
                yield waiting
            held = []


async def _expect_text(frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
    """A forbidden call is withheld, which is enough unless it leaves the answer empty."""
    has_call = has_text = False
    async for frame in frames:
        has_call = has_call or _has_call(frame)
        has_text = has_text or bool(_content_of(frame).strip())
        if has_call and not has_text and (finish := _finish_in(frame)) and finish.natural:
            raise GrammarIgnored("the model only made a call, though tool_choice allows none")
        yield frame


async def _expect_json(frames: AsyncIterable[Frame], *, schema: Schema) -> AsyncIterator[Frame]:
    """An answer that begins as JSON streams, and is judged at its end. Any other is held."""
    firsts = "".join(_STARTS.get(kind, "-0123456789") for _, kind in forms(schema))
    held: list[Frame] = []
    answer, has_call = "", False
    async for frame in frames:
        has_call = has_call or _has_call(frame)
        answer += _content_of(frame) if answer else _content_of(frame).lstrip()
        finish, is_prose = _finish_in(frame), answer[:1] not in firsts
        is_whole = finish and finish.natural and (answer or not has_call)
        if is_whole or (is_prose and len(answer) > _LONGEST_MARKER):
            _check_answer(answer, schema)
        held.append(frame)
        if finish or not is_prose:
            for waiting in held:
                yield waiting
            held = []


def _check_answer(answer: str, schema: Schema) -> None:
    try:
        value = json.loads(answer)
    except json.JSONDecodeError:
        raise GrammarIgnored("the answer is not the JSON that response_format asks for") from None
    except (ValueError, RecursionError):
        return  # it is JSON, with more digits or levels than Python reads
    if not _fits(value, schema):
        raise GrammarIgnored("the answer does not fit the schema of response_format")


def _fits(whole: Any, root: Schema) -> bool:
    """Judged by types, constants and keys alone."""
    known: dict[tuple[int, Schema], bool] = {}  # or nested unions would take exponential time

    def fits(value: Any, schema: Schema) -> bool:
        if (key := (id(value), schema)) not in known:
            found = json_type(value)
            kinds = ("integer", "number") if found == "integer" else (found,)
            shapes = (shape for shape, kind in forms(schema) if kind in kinds)
            # A grammar allows something even where no value fits.
            known[key] = schema.impossible or any(has_shape(value, shape) for shape in shapes)
        return known[key]

    def has_shape(value: Any, shape: Shape) -> bool:
        if isinstance(value, list):
            return all(fits(item, shape.item(index)) for index, item in enumerate(value))
        if not isinstance(value, dict):
            return not shape.constants or value in shape.constants
        return (
            value.keys() >= shape.required.keys()
            and not any(shape.member(key).impossible for key in value.keys() - shape.required)
            and all(fits(member, shape.member(key)) for key, member in value.items())
        )

    try:
        return fits(whole, root)
    except RecursionError:
        return True


def _has_call(frame: Frame) -> bool:
    return any(type(event) in (CallStart, CallAborted) for event in frame)


def _content_of(frame: Frame) -> str:
    return "".join(event.text for event in frame if type(event) is ContentDelta)


def _finish_in(frame: Frame) -> Finish | None:
    return next((event for event in frame if type(event) is Finish), None)
