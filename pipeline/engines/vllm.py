"""vLLM's `/v1/completions`."""

from unspool.engines.engine import COMMON_OPTIONS, Completion, Engine
from unspool.requests.chat_request import Json


class Vllm(Engine):
    name = "vllm"
    options = COMMON_OPTIONS | {
        "min_tokens",
        "stop_token_ids",
        "bad_words",
        "allowed_token_ids",
        "priority",
        "cache_salt",
    }

    def request(self, completion: Completion) -> tuple[str, Json]:
        # A rendered prompt already has its BOS, if it needs one.
        own = {"spaces_between_special_tokens": False, "add_special_tokens": False}
        if "logprobs" in completion.sampling and completion.vocabulary is not None:
            own["return_tokens_as_token_ids"] = True  # as text, parts of characters are all alike
        return "/v1/completions", self._openai_body(completion) | own
