"""Loads the model that a running engine serves, and checks one that the caller chose."""

import math
import os
import threading
import time
from contextlib import suppress
from typing import Any, Final

from msgspec.structs import replace

from unspool.chunks import EngineError
from unspool.engines import Engine, LlamaServer, Sglang, Vllm
from unspool.engines.connection import NotReady
from unspool.engines.discovery import kind_of, served_model, when_up
from unspool.engines.llama_tokenizer import LlamaTokenizer
from unspool.events import UsageError
from unspool.formats.registry import named_format
from unspool.model.loading import Model, ModelSource, load
from unspool.prompts.model_files import TemplateSource
from unspool.tokenizers.tokenizer import Tokenizer

_SAMPLE: Final = "The weather in Paris is 21 degrees, says get_weather(city). Größe, погода, 天气"
"""Related vocabularies agree on the ids of common English."""


def load_served(
    engine: Engine,
    model: ModelSource | None = None,
    tokenizer: Any = None,
    template: TemplateSource | None = None,
    *,
    wait: float | None = None,
) -> Model:
    """`load`, with the engine's own for whatever is not given. It blocks.

    Args:
        wait: For how many seconds to wait for an engine that must be asked and is not up yet.
            By default there is no limit.
    """
    if isinstance(model, str | os.PathLike) and os.path.isdir(os.path.expanduser(model)):
        in_folder = load(model, tokenizer, template)
        if in_folder.vocabulary is not None or in_folder.files.tokenizer_error:
            model, tokenizer, template = in_folder, None, None
        elif in_folder.files.template is not None:
            template = template or model
    lends = isinstance(engine, LlamaServer) and tokenizer is None and not isinstance(model, Model)
    if model is None or lends:
        is_known = when_up(lambda: _is_known(engine), wait)
        if isinstance(engine, LlamaServer) and lends and (is_known or model is None):
            tokenizer = when_up(lambda: LlamaTokenizer(engine), wait)
    name = model or when_up(lambda: _name(engine), wait)
    try:
        if model is None and tokenizer is not None and named_format(str(name)):
            # An alias such as "mistral" may be a format's name by chance, so the template decides.
            loaded = replace(load(f"{name}.gguf", tokenizer, template), name=name)
        else:
            loaded = load(name, tokenizer, template).with_files
    except UsageError as error:
        if model is not None:
            raise
        raise UsageError(f"the engine serves {name}; give --model, since {error}") from None
    with suppress(NotReady):
        _check(engine, loaded)
    return loaded


class SetupCheck:
    """Raises `EngineError` while the engine is not what the model was loaded for. It blocks.

    An engine may be restarted with another model, so a verdict holds only for `interval` seconds.
    """

    def __init__(self, engine: Engine, model: Model, interval: float = 5) -> None:
        self._engine, self._model, self._interval = engine, model, interval
        self._asking = threading.Lock()
        self._due, self._has_passed = 0.0, False
        self._problem: str | None = None

    def __call__(self) -> None:
        # Once it has passed, no request waits for another's question.
        if time.monotonic() >= self._due and self._asking.acquire(blocking=not self._has_passed):
            try:
                if time.monotonic() >= self._due:
                    self._ask()
            finally:
                self._asking.release()
        if self._problem is not None:
            raise EngineError(self._problem)

    def _ask(self) -> None:
        start, rest = time.monotonic(), self._interval
        try:
            if not _check(self._engine, self._model):
                rest = math.inf
            self._problem, self._has_passed = None, True
        except UsageError as error:
            self._problem, self._has_passed = str(error), False
        except EngineError:  # a request will show that better
            rest = min(rest, time.monotonic() - start)  # a silent engine must not hold up each one
        self._due = time.monotonic() + rest


def _name(engine: Engine) -> str:
    """The model's folder or hub id, where the engine tells that, and not only an alias."""
    entry = served_model(engine)
    about = {}
    if isinstance(engine, Sglang):
        about = engine._connection.ask("/model_info") or engine._connection.ask("/get_model_info")
    place = str(about.get("tokenizer_path") or entry.get("root") or entry.get("id"))
    is_elsewhere = os.path.isabs(place) and not os.path.isdir(place)
    return str(entry.get("id")) if is_elsewhere else place


def _is_known(engine: Engine) -> bool:
    """Whether the server says what it is. It raises if that is another kind of engine."""
    kind = kind_of(engine._connection)
    if kind is not None and kind.name != engine.name and not isinstance(engine, kind):
        raise UsageError(f"the engine is {kind.name}, not {engine.name}: leave out --engine")
    return kind is not None


def _check(engine: Engine, model: Model) -> bool:
    """Raise `UsageError` if they do not fit. False for a server that does not say what it is."""
    ours, is_known = model.vocabulary, _is_known(engine)
    if isinstance(ours, LlamaTokenizer):
        if ours.is_outdated():
            raise UsageError("the engine now serves another model: restart the gateway")
        return True
    if is_known and isinstance(engine, Vllm) and engine._model:
        served_model(engine)
    if is_known and isinstance(ours, Tokenizer) and not _reads_alike(engine, model, ours):
        raise UsageError(
            "the tokenizer is not the engine's, so the model would read nonsense: "
            "leave out --tokenizer and --model, or give those of the model that the engine serves"
        )
    return is_known


def _reads_alike(engine: Engine, model: Model, ours: Tokenizer) -> bool:
    """The engine's ids must mean the same to our tokenizer, though it may cut a text otherwise."""
    template = model.files.template.source if model.files.template else ""
    markers = [t for t in ours.controls if t in model.spoken.table.tokens or t in template]
    if "[INST]" in ours.controls and not isinstance(engine, LlamaServer):
        markers = []  # Mistral's own tokenizer, which an engine may use, finds none in a text
    text = " ".join([_SAMPLE, *(marker for marker in markers if marker.strip())])
    body: dict[str, Any] = {"prompt": text, "add_special_tokens": False}
    if isinstance(engine, LlamaServer):
        body = {"content": text}
    ids = engine._connection.ask("/tokenize", body | engine._model).get("tokens")
    if not isinstance(ids, list):
        return True  # a proxy may not pass that route on
    control_ids = set(ours.encode(text)).intersection(ours.controls.values())
    return "".join(text.split()) in "".join(ours.decode(ids).split()) and control_ids <= set(ids)
