"""Asks a running server which engine it is, and which model it serves."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final, TypeVar

from unspool.chunks import EngineError
from unspool.engines.connection import Connection, NotReady
from unspool.engines.engine import Engine
from unspool.engines.llama_server import LlamaServer
from unspool.engines.sglang import Sglang
from unspool.engines.vllm import Vllm
from unspool.events import UsageError
from unspool.requests.chat_request import Json
from unspool.runtime.logs import host_logger

T = TypeVar("T")

_BY_OWNER: Final[dict[str, type[Engine]]] = {
    "vllm": Vllm,
    "sglang": Sglang,
    "llamacpp": LlamaServer,
}
_UNFIT: Final = (("Ollama", "/api/version", "version"), ("LM Studio", "/api/v0/models", "data"))
"""Servers that lose control tokens, each with a page of its own and a field on that page."""


def find_engine(url: str, *, wait: float | None = None, **options: Any) -> Engine:
    """The engine that runs at `url`. It takes the options of `Engine`.

    Args:
        wait: For how many seconds to wait if it is not up yet. By default there is no limit.
    """
    connection = Vllm(url, **options)._connection  # all engines connect alike
    kind = when_up(lambda: kind_of(connection), wait)
    if kind is None:
        raise UsageError(
            "the server does not say that it is vLLM, SGLang or llama-server: check its address, "
            "or give --engine and --model"
        )
    engine = kind(url, **options)
    if kind is LlamaServer and not engine._model:
        entry = when_up(lambda: served_model(engine), wait)
        if "status" in entry:  # a router, which must be told even of its only model
            return kind(url, **options | {"model": entry["id"]})
    return engine


def when_up(ask: Callable[[], T], wait: float | None) -> T:
    """Ask until the engine answers, for `wait` seconds at most."""
    start, logger = time.monotonic(), host_logger()
    while True:
        try:
            return ask()
        except NotReady as error:
            if wait is not None and time.monotonic() - start >= wait:
                raise
            if logger is not None:
                logger.warning("waiting for the engine", cause=str(error))
                logger = None  # once is enough
        time.sleep(0.5)


def kind_of(connection: Connection) -> type[Engine] | None:
    """None for a server that does not say, as behind some proxies."""
    for model in listed_models(connection):
        if kind := _BY_OWNER.get(str(model.get("owned_by"))):
            return kind
    for name, path, field in _UNFIT:
        page: Json = {}
        with suppress(EngineError):
            page = connection.ask(path)
        # A proxy may answer every path with the list of models.
        if field in page and page != connection.ask("/v1/models"):
            raise UsageError(
                f"the server is {name}, whose raw routes lose control tokens: run the model on "
                "llama-server, or keep it and give your SDK `unspool.http_client()`"
            )
    return None


def listed_models(connection: Connection) -> list[Json]:
    models = connection.ask("/v1/models").get("data")
    return [m for m in models if isinstance(m, dict)] if isinstance(models, list) else []


def served_model(engine: Engine) -> Json:
    """The engine's entry for the model that it was named, or else for its only one."""
    models, name = listed_models(engine._connection), engine._model.get("model")
    named = [model for model in models if name in (model.get("id"), *model.get("aliases", ()))]
    entries = named or [model for model in models if not model.get("parent")]
    is_refused = name and not named and isinstance(engine, Vllm)  # the others ignore a wrong name
    # vLLM lists one model under each of its names.
    if is_refused or len({model.get("root") or model.get("id") for model in entries}) != 1:
        names = ", ".join(str(model.get("id")) for model in models) or "none"
        raise UsageError(f"give --upstream-model one of the engine's models: it lists {names}")
    bases = (model for model in models if model.get("id") == entries[0].get("parent", ...))
    return next(bases, entries[0])  # an adapter has its base model's files
