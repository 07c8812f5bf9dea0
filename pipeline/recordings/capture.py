"""Reads what an engine sent: server-sent events as `curl -N` saves them, or a whole response."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar

from unspool.chunks import ChunkReader
from unspool.events import SourceError, TokenDelta
from unspool.hosted.chat_chunks import ChatReader
from unspool.recordings.recording import Recording
from unspool.recordings.text_files import UnreadableFile, json_fault

T = TypeVar("T")

_OTHER_FIELDS = (":", "event:", "id:", "retry:")
_PARSED_FIELDS = (
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "tool_calls",
    "function_call",
)


def capture_of(chunks: Iterator[tuple[int, Any]], name: str) -> Recording:
    """From decoded chunks and their lines. The steps are read as they are asked for, and once."""
    first = next(chunks, None)
    recording = Recording(())
    if first is not None and isinstance(first[1], dict):
        labels = (first[1].get("id"), first[1].get("model"))
        recording.id, recording.model = (v if isinstance(v, str) else None for v in labels)
    chunks = chain([first] if first else [], chunks)
    if first is not None and _is_chat(first[1]):
        # Only the whole of a chat shows whether a parser has been at it.
        read = list(chunks)
        if any(_is_parsed(chunk) for _, chunk in read):
            reader = ChatReader()
            recording.chat = list(_deltas(reader.read, reader.finish, read, recording, name))
            return recording
        recording.steps = list(_steps(read, recording, name))
        deltas = [delta for _, delta in recording.steps]
        # Raw output that is cut short may hold no marker either.
        is_whole = any(delta.finish_reason == "stop" for delta in deltas)
        recording.may_be_parsed = is_whole and not any(delta.token_ids for delta in deltas)
    else:
        recording.steps = _steps(chunks, recording, name)
    return recording


def _message_of(chunk: Any) -> Any:
    match chunk:
        case {"choices": [{"delta": dict(message)} | {"message": dict(message)}, *_]}:
            return message
    return None


def _is_chat(chunk: Any) -> bool:
    kind = chunk.get("object") if isinstance(chunk, dict) else None
    return _message_of(chunk) is not None or str(kind).startswith("chat.")


def _is_parsed(chunk: Any) -> bool:
    return any(map((_message_of(chunk) or {}).get, _PARSED_FIELDS))


def _steps(
    chunks: Iterable[tuple[int, Any]], recording: Recording, name: str
) -> Iterator[tuple[float, TokenDelta]]:
    reader = ChunkReader()
    deltas = _deltas(lambda chunk: [reader.read(chunk)], reader.finish, chunks, recording, name)
    return ((0.0, delta) for delta in deltas if delta is not None)


def _deltas(
    read: Callable[[Any], Iterable[T]],
    finish: Callable[[], TokenDelta],
    chunks: Iterable[tuple[int, Any]],
    recording: Recording,
    name: str,
) -> Iterator[T | TokenDelta]:
    """A fault of the file is raised with its line. One of the server ends the recording."""
    try:
        for number, chunk in chunks:
            try:
                yield from read(chunk)
            except ValueError as error:
                raise UnreadableFile(name, number, str(error)) from None
        yield finish()
    except UnreadableFile:
        raise
    except SourceError as error:
        recording.ending, recording.error = "source_failed", f"{name}: {error}"


def sse_chunks(lines: Iterator[tuple[int, str]], name: str) -> Iterator[tuple[int, Any]]:
    """An event ends once its data is JSON, since editors and filters drop the blank lines."""
    data, began, fault = "", 0, ""
    for number, line in lines:
        line = line.strip(" \t\r\n")
        if line.startswith(_OTHER_FIELDS):
            continue
        payload = line.removeprefix("data:").lstrip()
        if data and (not line or payload == "[DONE]" or line.startswith('data: {"')):
            if line or any(rest.strip() for _, rest in lines):
                raise UnreadableFile(name, began, f"its data is not JSON: {fault}")
            return  # the capture was cut off inside its last event
        if not payload or payload == "[DONE]":
            continue
        if not data and not line.startswith(("data:", "{")):
            if "data:".startswith(line) and not any(rest.strip() for _, rest in lines):
                return
            raise UnreadableFile(name, number, f"it is not a server-sent event: {line[:60]!r}")
        data, began = data + payload, began if data else number
        try:
            chunk = json.loads(data)
        except (ValueError, RecursionError) as error:
            fault = json_fault(error)
            continue
        data = ""
        yield began, chunk


# The most specific first: beside `completion`, a `text` is often the prompt and all.
TEXT_FIELDS = ("raw_output", "raw", "completion", "output", "generated_text", "response", "text")
ID_FIELDS = ("output_token_ids", "completion_token_ids", "output_ids", "token_ids")


def is_from_an_engine(row: object) -> bool:
    """Whether it is a chunk or a whole response. A quiz's row may have `choices` of its own."""
    match row:
        case {"meta_info": _} | {"tokens_predicted": _}:
            return True
        case {"choices": [*choices], **fields}:
            shaped = not choices or (
                isinstance(choices[0], dict)
                and not choices[0].keys().isdisjoint(("text", "delta", "message", "finish_reason"))
            )
            return shaped and fields.keys().isdisjoint((*TEXT_FIELDS, *ID_FIELDS))
    return False


def is_whole(response: object) -> bool:
    """Chunks look much like whole responses, but only the last has a finish reason."""
    match response:
        case {"choices": [{"message": _}, *_]}:
            return True
        case {"choices": [{"delta": _}, *_]}:
            return False
        case {"choices": [{"finish_reason": end}, *_]} | {"meta_info": {"finish_reason": end}}:
            return bool(end)
        case {"stop": True}:
            return True
    return False


def read_response(response: dict[str, Any], name: str, number: int) -> list[Recording]:
    """One stream for each choice."""
    chunks = [response]
    if isinstance(choices := response.get("choices"), list) and choices:
        chunks = [response | {"choices": [_alone(choice)]} for choice in choices]
    return [capture_of(iter([(number, chunk)]), name) for chunk in chunks]


def _alone(choice: Any) -> Any:
    if not isinstance(choice, dict):
        return choice
    ended = {"finish_reason": choice.get("finish_reason") or "stop"} if "message" in choice else {}
    return choice | {"index": 0} | ended
