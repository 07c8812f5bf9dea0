"""Reads what an engine sent: server-sent events as `curl -N` saves them, or a whole response."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar

from msgspec.structs import replace

from unspool.chunks import ChunkReader, LogprobEntries
from unspool.events import Frame, Logprobs, SourceError, TokenDelta
from unspool.hosted.chat_chunks import ChatReader
from unspool.recordings.provider_files import providers_chunks
from unspool.recordings.recording import Recording
from unspool.recordings.text_files import UnreadableFile, json_fault

T = TypeVar("T")

_OTHER_FIELDS = (":", "event:", "id:", "retry:")


def capture_of(chunks: Iterator[tuple[int, Any]], name: str) -> Recording:
    """From decoded chunks and their lines. The steps are read as they are asked for, and once."""
    recording, opening = Recording(()), []
    chunks = providers_chunks(chunks, recording, name)
    for number, chunk in chunks:  # filter results may come first, with no choice and empty labels
        opening.append((number, chunk))
        if not isinstance(chunk, dict):
            break
        labels = (recording.id or chunk.get("id"), recording.model or chunk.get("model"))
        recording.id, recording.model = (v if v and isinstance(v, str) else None for v in labels)
        if chunk.get("choices") or not chunk.keys() & {"choices", "prompt_filter_results"}:
            break
    chunks = chain(opening, chunks)
    if not (opening and _is_chat(opening[-1][1])):
        recording.steps = _steps(chunks, recording, name)
        return recording
    # Only the whole of a chat shows whether a parser has been at it.
    reader = ChatReader()
    chat = list(_deltas(reader.read, reader.finish, chunks, recording, name))
    frames: list[Frame] = [[item] if isinstance(item, TokenDelta) else item for item in chat]
    is_text = all(isinstance(event, TokenDelta | Logprobs) for frame in frames for event in frame)
    if recording.request is not None or not is_text:
        recording.chat = list(chat)
        return recording
    try:
        deltas = _as_raw_output(frames)
    except (TypeError, AttributeError, LookupError, ValueError) as fault:
        raise UnreadableFile(name, None, f"it has bad logprobs ({fault})") from None
    recording.steps = [(0.0, delta) for delta in deltas]
    # Raw output that is cut short may hold no marker either.
    is_whole = any(delta.finish_reason == "stop" for delta in deltas)
    recording.may_be_parsed = is_whole and not any(delta.token_ids for delta in deltas)
    return recording


def _is_chat(chunk: Any) -> bool:
    match chunk:
        case {"choices": [{"delta": dict()} | {"message": dict()}, *_]}:
            return True
    return isinstance(chunk, dict) and str(chunk.get("object")).startswith("chat.")


def _as_raw_output(frames: list[Frame]) -> list[TokenDelta]:
    """A delta for each chunk, as an engine gives them: the last one has text and the finish."""
    deltas: list[TokenDelta] = []
    for frame in frames:
        texts = [event for event in frame if isinstance(event, TokenDelta)]
        if texts and (end := texts[0]).finish_reason:
            last = deltas.pop() if deltas else end
            return [
                *deltas,
                replace(end, text=last.text, token_ids=last.token_ids, logprobs=last.logprobs),
            ]
        entries = [one for event in frame if isinstance(event, Logprobs) for one in event.entries]
        ids = [id for text in texts for id in text.token_ids]
        ids = ids or [entry["id"] for entry in entries if "id" in entry]  # llama-server's
        logprobs = LogprobEntries().read(entries, ids) or None
        deltas.append(
            TokenDelta("".join(t.text or "" for t in texts), ids or (), logprobs=logprobs)
        )
    return deltas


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
    return choice | {"index": 0} if isinstance(choice, dict) else choice
