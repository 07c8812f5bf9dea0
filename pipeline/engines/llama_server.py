"""llama-server's `/completion`, which unlike its `/v1` gives ids and the matched stop string."""

from unspool.engines.engine import COMMON_OPTIONS, Completion, Engine
from unspool.events import UsageError
from unspool.requests.chat_request import Json
from unspool.tokenizers.known_markers import known_markers

_NATIVE_NAMES = {"max_tokens": "n_predict", "repetition_penalty": "repeat_penalty"}


class LlamaServer(Engine):
    name = "llama"
    options = COMMON_OPTIONS | {"typical_p"}
    adds_bos = True

    def request(self, completion: Completion) -> tuple[str, Json]:
        body = {_NATIVE_NAMES.get(name, name): value for name, value in completion.sampling.items()}
        body.setdefault("n_predict", self._max_tokens)
        if "logprobs" in body:
            body["n_probs"] = max(body.pop("logprobs"), 1)  # zero would turn them off
        if completion.grammar is not None:
            body["grammar"] = _gbnf(completion.grammar)
        if isinstance(body.get("stop"), str):
            body["stop"] = [body["stop"]]
        body |= {"prompt": completion.prompt, "stream": True, "return_tokens": True, **self._model}
        return "/completion", body | {
            "preserved_tokens": sorted(completion.markers or _any_markers(completion))
        }

    async def _holds_grammar_back(self, completion: Completion, opening: str) -> bool:
        return False

    async def _ask_context_length(self) -> object:
        return (await self._connection.look_up("/props"))["default_generation_settings"]["n_ctx"]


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
