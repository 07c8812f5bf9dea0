"""llama-server's `/completion`, which unlike its `/v1` gives ids and the matched stop string."""

from urllib.parse import urlencode

import anyio.to_thread

from unspool.engines.connection import NotReady
from unspool.engines.engine import COMMON_OPTIONS, Completion, Engine
from unspool.events import UsageError
from unspool.requests.chat_request import Json
from unspool.tokenizers.known_markers import known_markers

_NATIVE_NAMES = {"max_tokens": "n_predict", "repetition_penalty": "repeat_penalty"}
_WORD_TRIGGER = 1
"""A word that is one preserved token fires on that token alone, not on a look-alike."""
_OWN_OPTIONS = frozenset(
    {"typical_p", "top_n_sigma", "min_keep", "samplers", "repeat_penalty", "repeat_last_n"}
    | {"dry_multiplier", "dry_base", "dry_allowed_length", "dry_penalty_last_n"}
    | {"dry_sequence_breakers", "dynatemp_range", "dynatemp_exponent", "xtc_probability"}
    | {"xtc_threshold", "mirostat", "mirostat_tau", "mirostat_eta", "adaptive_target"}
    | {"adaptive_decay", "cache_prompt", "id_slot", "n_cache_reuse", "n_keep", "n_discard"}
    | {"t_max_predict_ms"}
)
"""None of these replaces the prompt or the grammar, loads an adapter or writes a file."""


class LlamaServer(Engine):
    name = "llama"
    options = COMMON_OPTIONS | _OWN_OPTIONS
    adds_bos = takes_triggers = True

    def request(self, completion: Completion) -> tuple[str, Json]:
        body = {_NATIVE_NAMES.get(name, name): value for name, value in completion.sampling.items()}
        body.setdefault("n_predict", self._max_tokens)
        if "logprobs" in body:
            body["n_probs"] = max(body.pop("logprobs"), 1)  # zero would turn them off
        if completion.grammar is not None:
            body["grammar"] = _gbnf(completion.grammar)
        if triggers := getattr(completion.grammar, "triggers", ()):
            words = [{"type": _WORD_TRIGGER, "value": token} for token in triggers]
            body |= {"grammar_lazy": True, "grammar_triggers": words}
        if isinstance(body.get("stop"), str):
            body["stop"] = [body["stop"]]
        body |= {"prompt": completion.prompt, "stream": True, "return_tokens": True, **self._model}
        return "/completion", body | {
            "preserved_tokens": sorted(completion.markers or _any_markers(completion))
        }

    async def _convert_grammar(self, grammar: Json) -> None:
        await anyio.to_thread.run_sync(_gbnf, grammar)  # the grammar keeps the result

    async def _holds_grammar_back(self, completion: Completion, opening: str) -> bool:
        return False

    @property
    def _props_path(self) -> str:
        """A router answers only for the model that is named."""
        return f"/props?{urlencode(self._model)}" if self._model else "/props"

    async def _ask_context_length(self) -> object:
        props = await self._connection.look_up(self._props_path)
        return props["default_generation_settings"]["n_ctx"]

    async def _check_ready(self) -> None:
        await super()._check_ready()
        if await self._connection.status_of(self._props_path) == 401:  # its models need no key
            raise NotReady("the engine's key is wrong or missing (401)", 401)


def _gbnf(grammar: Json) -> str:
    """unspool's structural tags carry their own GBNF. A copy of one as plain JSON does not."""
    if not isinstance(text := getattr(grammar, "gbnf", None), str):
        raise UsageError("llama needs a grammar just as prepare or structural_tag returned it")
    return text


def _any_markers(completion: Completion) -> set[str]:
    """Whatever may be a marker, for a caller who named none. The server drops all other controls.

    It ignores those that its model lacks. Stop tokens are left out, as by other engines, since
    the pipeline would take another format's for text.
    """
    markers, stops = known_markers()
    if completion.vocabulary is not None:
        markers |= completion.vocabulary.controls.keys() - stops
    return markers
