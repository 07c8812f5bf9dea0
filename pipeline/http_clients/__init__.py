"""HTTP clients that clean the chat completions which pass through them. They need `[client]`.

clients ─► completions: a body or its events ─► choice_cleaner: one message ─► hosted
"""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from unspool.extras import needs_extra
from unspool.model.loading import ModelSource
from unspool.runtime.runner import Stage

if TYPE_CHECKING:
    import httpx2


def http_client(
    model: ModelSource | None = None,
    *,
    stages: Iterable[Stage] = (),
    record: str | os.PathLike[str] | None = None,
    starts_in_reasoning: bool = False,
    transport: "httpx2.BaseTransport | None" = None,
    **options: Any,
) -> "httpx2.Client":
    """A client that parses leaked markup out of chat completions, and leaves all else alone.

    Args:
        model: Whose syntax to read, in place of the model that each request names.
        stages: They run on the cleaned events of each choice.
        record: A folder, which gets a file of each response as the provider sent it.
        starts_in_reasoning: The endpoint streams reasoning as `content`, with no opening tag.
        transport: What sends the requests. It and `options` are those of `httpx2.Client`.
    """
    with needs_extra("client"):
        from unspool.http_clients.clients import CleaningClient, Cleanup
    cleanup = Cleanup(model, stages, record, starts_in_reasoning)
    return CleaningClient(cleanup, transport=transport, **options)


def async_http_client(
    model: ModelSource | None = None,
    *,
    stages: Iterable[Stage] = (),
    record: str | os.PathLike[str] | None = None,
    starts_in_reasoning: bool = False,
    transport: "httpx2.AsyncBaseTransport | None" = None,
    **options: Any,
) -> "httpx2.AsyncClient":
    """Like `http_client`, for asyncio and trio. Its stages may await."""
    with needs_extra("client"):
        from unspool.http_clients.clients import AsyncCleaningClient, Cleanup
    cleanup = Cleanup(model, stages, record, starts_in_reasoning)
    return AsyncCleaningClient(cleanup, transport=transport, **options)
