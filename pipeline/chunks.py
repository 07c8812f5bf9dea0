"""Reads the JSON chunks of an engine's raw completion stream.

It knows OpenAI's completions (vLLM, SGLang, llama-server), llama-server's `/completion`
and SGLang's `/generate`.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Final, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from unspool.events import SourceError, TokenDelta, Usage, UsageError
from unspool.stages.lexing.delta_types import usage_counts
from unspool.stages.lexing.vocabulary import Vocabulary

Json: TypeAlias = dict[str, Any]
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


_NAMED_BY_ID: Final = re.compile(r"token_id:(\d{1,9})")
_decode_plain: Final = msgspec.json.Decoder(PlainChunk).decode


class EngineError(SourceError):
    """An engine refused, stalled or died. `status` is its own; 504 for a stall, else 502."""

    def __init__(self, message: str, status: object = None) -> None:
        super().__init__(message)
        self.status = status if isinstance(status, int) else 502


@dataclass(frozen=True)
class LogprobEntries:
    """Puts an engine's log probabilities into the shape of OpenAI's chat API."""

    alternatives: int | None = None
    """How many were asked for. Engines add the sampled token to them."""
    vocabulary: Vocabulary | None = None
    """Has the bytes of a token that is part of a character, which an engine's text loses."""

    def read(self, entries: list[Json], ids: Sequence[int]) -> list[Json]:
        known: Sequence[int | None] = ids if len(ids) == len(entries) else [None] * len(entries)
        return list(map(self._entry, entries, known))

    def _entry(self, entry: Json, token_id: int | None) -> Json:
        tops = entry.get("top_logprobs") or []
        if self.alternatives is not None:
            tops = sorted(tops, key=_improbability)[: self.alternatives]
        tops = [self._token(t, token_id if t["token"] == entry["token"] else None) for t in tops]
        return self._token(entry, token_id) | {"top_logprobs": tops}

    def _token(self, item: Json, token_id: int | None) -> Json:
        text = item["token"]
        raw = item.get("bytes") or text.encode(errors="replace")
        if named := _NAMED_BY_ID.fullmatch(text):
            token_id = int(named[1])
        # llama-server, which gives an `id`, has the right bytes itself.
        if self.vocabulary is not None and token_id is not None and "id" not in item:
            raw = self.vocabulary.piece(token_id)
            text = raw.decode(errors="backslashreplace")
        return {"token": text, "logprob": item.get("logprob"), "bytes": list(raw)}


def _improbability(item: Json) -> float:
    return float("inf") if item.get("logprob") is None else -float(item["logprob"])


def _from_columns(logprobs: Json) -> list[Json]:
    """The entries in the `logprobs` of `/v1/completions`, which has a list for each field."""
    tokens = logprobs.get("tokens") or []
    tops = logprobs.get("top_logprobs") or [None] * len(tokens)
    return [
        {
            "token": token,
            "logprob": logprob,
            "top_logprobs": [{"token": t, "logprob": p} for t, p in (top or {}).items()],
        }
        for token, logprob, top in zip(
            tokens, logprobs.get("token_logprobs") or (), tops, strict=False
        )
    ]


class SglangText:
    """Finds what is new in each of SGLang's outputs, which by default repeat all before them."""

    def __init__(self, cumulative: bool | None = None, *, guesses: bool = False) -> None:
        """`guesses` lets the text decide where the counts do not show `cumulative`."""
        self._cumulative, self._guesses = cumulative, guesses
        self._last_text = ""
        self._characters = self._tokens = 0

    def new_in(self, output: Json) -> tuple[str | None, list[int]]:
        """The new text and ids. Raises `EngineError` if the engine gave up."""
        meta, text, ids = output["meta_info"], output.get("text"), output.get("output_ids") or []
        finish, total = meta.get("finish_reason"), meta.get("completion_tokens")
        aborted = isinstance(finish, dict) and finish.get("type") == "abort"
        if aborted and finish.get("status_code"):
            raise EngineError(f"the engine gave up: {error_message(finish)}", finish["status_code"])
        if aborted and self._tokens and total == self._tokens:
            # In either mode, the notice of an abort repeats the whole text and the last id.
            text, ids = text and text[self._characters :], []
        elif self._repeats(text or "", ids, total):
            text, ids = text and text[self._characters :], ids[self._tokens :]
        self._last_text = output.get("text") or self._last_text
        self._characters += len(text or "")
        self._tokens += len(ids)
        return text, ids

    def _repeats(self, text: str, ids: list[int], total: int | None) -> bool:
        if self._cumulative is not None:
            return self._cumulative
        if self._guesses:
            if not (len(ids) == total if ids else text.startswith(self._last_text)):
                self._cumulative = False  # for good: a later text may match by chance
            return self._cumulative is None
        if not (self._characters or self._tokens):
            return False
        if (
            total is not None
            and (ids or self._tokens)
            and len(ids) in (total, total - self._tokens)
        ):
            return len(ids) == total
        raise UsageError(
            "the dicts' output_ids and completion_tokens do not show whether each repeats the "
            "one before it: pass cumulative=True or cumulative=False"
        )


class ChunkReader:
    """Follows one stream. The finishing delta is held until `finish`, to take the usage along."""

    def __init__(
        self, logprobs: bool = True, entries: LogprobEntries | None = None, strict: bool = False
    ) -> None:
        """With `strict`, counts, ids and logprobs of the wrong type or range are errors too."""
        self._strict = strict
        self._entries = (entries or LogprobEntries()) if logprobs else None
        self._last: TokenDelta | None = None
        self._usage: Usage | None = None
        self._sglang_text = SglangText(guesses=True)
        self._characters = 0  # of the completion chunks so far

    def read_plain(self, events: list[bytes]) -> TokenDelta | None:
        """Events that each bring text and ids alone, as one delta. Else None, with nothing read."""
        if self._last is not None:
            return None
        text = ""
        ids: list[int] = []
        try:
            for data in events:
                [choice] = _decode_plain(data).choices
                if not choice.text:
                    return None
                text += choice.text
                ids += choice.token_ids or ()
        except (msgspec.DecodeError, ValueError, RecursionError):
            return None  # the general way also names what is wrong
        self._characters += len(text)
        return TokenDelta(text, ids or ()) if text else None

    def read_event(self, data: bytes) -> TokenDelta | None:
        """As `read`, for the JSON of a live engine. Whatever is wrong raises EngineError."""
        if self._last is None:
            try:
                [choice] = _decode_plain(data).choices
            except (msgspec.DecodeError, ValueError, RecursionError):
                pass  # any other chunk takes the general way, which also names what is wrong
            else:
                ids = choice.token_ids
                self._characters += len(choice.text)
                return TokenDelta(choice.text, ids or ()) if choice.text or ids else None
        try:
            # Unlike msgspec, `json` takes the -Infinity and lone surrogates that engines write.
            return self.read(json.loads(data.decode()))
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise EngineError(f"the engine sent an event that cannot be read: {cause}") from error

    def read(self, chunk: Any) -> TokenDelta | None:
        """Raises ValueError for what is no chunk, and EngineError for the engine's own error."""
        if not isinstance(chunk, dict):
            raise ValueError("it is not a JSON object")
        if chunk.get("error") or chunk.get("object") == "error":
            error = chunk["error"] if isinstance(chunk.get("error"), dict) else chunk
            raise EngineError(
                f"the engine reported an error: {error_message(chunk)}", error.get("code")
            )
        try:
            if "choices" in chunk:
                delta = self._completion(chunk)
            elif "meta_info" in chunk:
                delta = self._sglang(chunk)
            elif "content" in chunk:
                delta = self._llama(chunk)
            else:
                raise ValueError("it has neither choices nor content, so it is no completion chunk")
        except (TypeError, AttributeError, LookupError, OverflowError, UsageError) as fault:
            raise ValueError(f"it is not shaped like a completion chunk ({fault})") from fault
        if delta is None or not (delta.text or delta.token_ids or delta.finish_reason):
            return None
        if not isinstance(delta.text, str) or not isinstance(delta.finish_reason, str | None):
            raise ValueError("its text or its finish reason is not a string")
        ids = delta.token_ids
        if not isinstance(ids, list | tuple) or not all(type(token_id) is int for token_id in ids):
            raise ValueError("its token ids are not integers")
        if self._last is not None:
            if delta.text or delta.token_ids:
                raise ValueError("it brings more output after the finish reason")
            return None
        if delta.finish_reason is None:
            return delta
        self._last = delta
        return None

    def finish(self) -> TokenDelta:
        if self._last is None:
            raise EngineError("the engine's stream ended without a finish reason")
        return replace(self._last, usage=self._usage)

    @property
    def finished(self) -> bool:
        return self._last is not None

    def _completion(self, chunk: Json) -> TokenDelta | None:
        if usage := chunk.get("usage"):
            self._count(usage)
        if not chunk["choices"]:
            return None
        choice = chunk["choices"][0]
        if choice.get("index") or len(chunk["choices"]) > 1:
            raise ValueError("it belongs to a request with n > 1; a stream has one choice")
        text = choice.get("text")
        if text is None and (choice.get("delta") or choice.get("message")):
            raise ValueError("it is a chat's chunk, and not one of /v1/completions")
        ids, entries = choice.get("token_ids"), None
        if logprobs := choice.get("logprobs"):
            entries = logprobs.get("content") or _from_columns(logprobs)
            ids = ids or [entry["id"] for entry in entries if "id" in entry]
        size = len(text) if isinstance(text, str) else 0
        if choice.get("finish_reason") == "abort" and 0 < size == self._characters:
            text = ids = entries = None  # SGLang's notice repeats the whole text and the last id
        self._characters += size
        stop = choice.get("stop_reason") or choice.get("matched_stop")
        return self._delta(text or "", ids, choice.get("finish_reason"), stop, entries)

    def _llama(self, chunk: Json) -> TokenDelta:
        reason = None
        if chunk.get("stop"):
            limited = chunk.get("stop_type") == "limit" or chunk.get("stopped_limit")
            reason = "length" if limited else "stop"
            # `tokens_cached` is what the cache holds now, and not what this request found there.
            cached = (chunk.get("timings") or {}).get("cache_n")
            prompt, completion = chunk.get("tokens_evaluated"), chunk.get("tokens_predicted")
            self._count(Usage(prompt, completion, None, cached))
        stop, entries = chunk.get("stopping_word"), chunk.get("completion_probabilities")
        return self._delta(chunk["content"], chunk.get("tokens"), reason, stop, entries)

    def _sglang(self, chunk: Json) -> TokenDelta:
        text, ids = self._sglang_text.new_in(chunk)
        self._count(chunk["meta_info"])
        finish = chunk["meta_info"].get("finish_reason") or {}
        return self._delta(text or "", ids, finish.get("type"), finish.get("matched"), None)

    def _count(self, usage: object) -> None:
        # An engine that parses nothing cannot count the reasoning, though it may report 0.
        prompt, completion, _, cached = usage_counts(usage)
        counts = prompt, completion, None, cached
        self._check("usage", counts, list[Count | None])
        self._usage = Usage(*(n if type(n) is int else None for n in counts))

    def _check(self, name: str, value: object, kind: object) -> None:
        if self._strict and value is not None:
            try:
                msgspec.convert(value, kind)
            except msgspec.ValidationError as error:
                raise ValueError(f"it has bad {name} ({error})") from error

    def _delta(
        self, text: str, ids: Any, reason: Any, stop: object, entries: list[Json] | None
    ) -> TokenDelta:
        self._check("token ids", ids, list[TokenId])
        self._check("logprobs", entries, list[LogprobEntry])
        # A stop that is an id is the model's own end token.
        matched = stop if stop and isinstance(stop, str) else None
        logprobs = self._entries.read(entries, ids or ()) if entries and self._entries else None
        return TokenDelta(text, ids or (), reason or None, matched, logprobs)


def error_message(body: Any) -> str:
    """The sentence in an engine's error, whichever shape it has."""
    error = body.get("error") or body if isinstance(body, dict) else body
    if isinstance(error, dict):
        error = error.get("message") or error.get("detail") or error
    try:
        return str(error)[:1000]
    except RecursionError:
        return "(nested too deeply to show)"
