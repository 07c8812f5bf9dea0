"""The types that parts of an engine's chunks must have."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

TokenId: TypeAlias = Annotated[int, Meta(ge=0, lt=2**32)]
Count: TypeAlias = Annotated[int, Meta(gt=-(2**53), lt=2**53)]


class PlainChoice(Struct, gc=False):
    text: str
    token_ids: list[TokenId] | None = None
    index: Literal[0] = 0
    logprobs: None = None
    finish_reason: None = None
    stop_reason: None = None
    matched_stop: None = None


class PlainChunk(Struct, gc=False):
    """Nearly every chunk of `/v1/completions`: text and ids, and nothing else that matters."""

    choices: tuple[PlainChoice]
    object: Literal["text_completion"] = "text_completion"
    usage: None = None
    error: None = None


class Alternative(Struct):
    logprob: float | None = None
    bytes: list[Annotated[int, Meta(ge=0, lt=256)]] | None = None


class LogprobEntry(Alternative):
    top_logprobs: list[Alternative] | None = None
