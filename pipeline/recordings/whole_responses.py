"""Knows an engine's whole response, as one line of a file or one item of an array holds it."""

from typing import Any

from unspool.recordings.capture import capture_of
from unspool.recordings.recording import Recording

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
