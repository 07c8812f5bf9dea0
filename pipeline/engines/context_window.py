"""Fits a token limit to the context window, and reads what engines say when it overflows."""

import re
from typing import Final

from unspool.chunks import EngineError
from unspool.events.errors import CONTEXT_LENGTH_EXCEEDED

_OVERFLOW: Final = re.compile(
    r"context[ _](length|size|window)|max_model_len|maximum (model|allowed) length"
    r"|prompt is too long",
    re.IGNORECASE,
)
_WINDOW: Final = re.compile(
    r"(?:context (?:length|size)|model length|max_model_len)(?: is| of)?[ =(]+(\d{1,12})"
)
_PROMPT: Final = re.compile(
    r"(?<!at least )\b(\d{1,12}) (?:input tokens|tokens from the input|in the messages)"
)
_TOTAL: Final = re.compile(r"requested (?:a total of )?(\d{1,12}) tokens")


class ContextOverflow(EngineError):
    """The prompt leaves no room for an answer.

    Agents compact their history when they see this: Codex by the code, Claude Code and opencode
    by the words.
    """

    code = CONTEXT_LENGTH_EXCEEDED

    def __init__(self, detail: str) -> None:
        super().__init__(f"prompt is too long: {detail}", 400)


def fit(limit: int, prompt: str | list[int], window: int | None) -> int:
    """As much of the limit as may fit. Only the engine can count a text, so it may still refuse."""
    if window is None:
        return limit
    used = 1 if isinstance(prompt, str) else len(prompt)
    if used >= window:
        raise ContextOverflow(
            f"{used} tokens > {window - 1} maximum. This model's maximum context length is "
            f"{window} tokens, and the answer needs at least one of them."
        )
    return min(limit, window - used)


def raise_if_crowded(error: EngineError) -> None:
    """llama-server's slots share one window, and this is what it says when together they fill it.

    Its words are not passed on, since agents would read them as a reason to compact.
    """
    if "Context size has been exceeded" in str(error):
        raise EngineError("the engine is busy: other requests fill its cache", 503) from error


def is_overflow(error: EngineError) -> bool:
    return error.status in (400, 413, 422, 500, 502) and bool(_OVERFLOW.search(str(error)))


def refit(limit: int, refusal: str) -> int:
    """A smaller limit to try after the engine's refusal; if none can help, `ContextOverflow`."""
    window, prompt, total = (_number(pattern, refusal) for pattern in (_WINDOW, _PROMPT, _TOTAL))
    if prompt is None and total is not None and total > limit:
        prompt = total - limit
    if window is not None and prompt is not None:
        room = window - prompt
    elif window is not None and limit >= window:
        room = window - 1
    elif re.search(rf"(max_tokens\D{{1,20}}|requested ){limit}\b", refusal):
        room = limit // 2  # it blames the limit, and does not say by how much
    else:
        room = 0
    if not 0 < room < limit:
        raise ContextOverflow(refusal)
    return room


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    return int(found[1]) if (found := pattern.search(text)) else None
