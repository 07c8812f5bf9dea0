"""Gives the fields of a `TokenDelta` their declared types, where a value has one meaning."""

from collections.abc import Mapping
from enum import Enum
from operator import index
from typing import Any, Final

from unspool.events import TokenDelta, Usage, UsageError

_INT: Final = frozenset({int})


def well_typed(delta: TokenDelta) -> TokenDelta:
    """`delta` itself, or a converted copy. Raises `UsageError` for what cannot be converted."""
    text, ids = delta.text, delta.token_ids
    if (
        (text is None or type(text) is str)
        and (type(ids) is list or type(ids) is tuple)
        and _INT.issuperset(map(type, ids))
        and (delta.finish_reason is None and delta.stop is None)
        and (delta.logprobs is None and delta.usage is None)
    ):
        return delta
    reason, stop = _ending(delta.finish_reason, delta.stop)
    logprobs: Any = delta.logprobs
    if isinstance(logprobs, tuple):
        logprobs = list(logprobs)
    elif not isinstance(logprobs, list | None):
        raise _wrong("logprobs", "a list", logprobs)
    return TokenDelta(_text(text), plain_ids(ids), reason, stop, logprobs, _usage(delta.usage))


def plain_ids(ids: Any) -> list[int]:
    """Token ids from a sequence, an array or a tensor, from one bare id, or from None."""
    found = ids.tolist() if hasattr(ids, "tolist") else ids
    if found is None:
        return []
    if isinstance(found, str | bytes | bytearray | Mapping | set | frozenset):
        raise _wrong("token_ids", "a sequence of integers", ids)
    items = found if hasattr(found, "__iter__") else [found]
    return [_integer(item, "token_ids", "a flat sequence of integers") for item in items]


def _text(text: object) -> str | None:
    if text is None:
        return None
    if isinstance(text, str):
        return str.__str__(text)  # a plain copy of a subclass
    # Bytes are refused too: they may end inside a character.
    raise _wrong("text", "a str or None", text)


def _ending(reason: object, stop: Any) -> tuple[str | None, str | None]:
    if isinstance(reason, Mapping) and isinstance(reason.get("type"), str):  # SGLang's
        reason, stop = reason["type"], reason.get("matched") if stop is None else stop
    if isinstance(reason, Enum):
        reason = reason.value if isinstance(reason.value, str) else reason.name.lower()
    if not isinstance(reason, str | None):
        raise _wrong("finish_reason", "a str or None", reason)
    if not isinstance(stop, str | None):
        # Engines name the end token by its id. It is the model's own stop, not a stop string.
        for token_id in stop if isinstance(stop, list | tuple) else [stop]:
            _integer(token_id, "stop", "a str, a token id or None")
        stop = None
    return _text(reason), _text(stop)


def _usage(usage: object) -> Usage | None:
    """From a `Usage`, or from a dict or an object with the same names, as OpenAI's are."""
    if usage is None or usage == {}:
        return None
    names = Usage.__struct_fields__
    if not any(n in usage if isinstance(usage, Mapping) else hasattr(usage, n) for n in names):
        raise _wrong("usage", "a Usage, or have prompt_tokens or completion_tokens", usage)
    counts = usage_counts(usage)
    return Usage(*(n if n is None else _integer(n, "usage", "made of integers") for n in counts))


def usage_counts(usage: object) -> tuple[Any, Any, Any, Any]:
    """The values for the fields of `Usage`, unchecked, wherever OpenAI or an engine puts them."""
    prompt, completion, reasoning, cached = (_field(usage, n) for n in Usage.__struct_fields__)
    if (
        detail := _field(_field(usage, "completion_tokens_details"), "reasoning_tokens")
    ) is not None:
        reasoning = detail
    if cached is None:
        cached = _field(_field(usage, "prompt_tokens_details"), "cached_tokens")
    return prompt, completion, reasoning, cached


def _field(holder: object, name: str) -> Any:
    if isinstance(holder, str | int | float | list):
        raise _wrong("usage", "made of objects with named counts", holder)
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _integer(value: Any, field: str, wanted: str) -> int:
    if isinstance(value, bool):
        raise _wrong(field, wanted, value)
    try:
        return index(value)
    except TypeError:
        raise _wrong(field, wanted, value) from None


def _wrong(field: str, wanted: str, value: object) -> UsageError:
    return UsageError(f"a TokenDelta's {field} must be {wanted}; found {type(value).__name__}")
