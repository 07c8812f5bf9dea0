"""SGLang's `/v1/completions` and `/generate`.

The first cannot be told to leave out the spaces that some tokenizers put around control tokens,
so there the ids are read and the text is not. The second can, but repeats all its text in every
chunk, so it serves only where the text is needed, and for images, which only it takes.
"""

import json
from contextlib import suppress
from dataclasses import replace
from types import MappingProxyType

from unspool.engines.connection import NotReady
from unspool.engines.engine import COMMON_OPTIONS, REQUEST_OPTIONS, Completion, Engine
from unspool.events import RequestError
from unspool.requests.chat_request import Json

_NATIVE_NAMES = {
    "max_tokens": "max_new_tokens",
    "min_tokens": "min_new_tokens",
    "seed": "sampling_seed",
}


class Sglang(Engine):
    name = "sglang"
    adds_bos = True
    takes_images = retokenizes_images = True
    image_placeholders = MappingProxyType({"<|kimi_image_placeholder|>": "<|media_pad|>"})
    options = COMMON_OPTIONS | {"min_tokens", "stop_token_ids", *REQUEST_OPTIONS}
    knows_model_defaults = False

    def reads_ids_alone(self, completion: Completion) -> bool:
        # A stop string is cut from the text, and not from the ids.
        return completion.detokenizes and not completion.sampling.keys() & {
            "stop",
            "stop_token_ids",
        }

    def request(self, completion: Completion) -> tuple[str, Json]:
        if completion.sampling.get("top_k") == 0:  # "all tokens" to the other engines
            completion = replace(completion, sampling=completion.sampling | {"top_k": -1})
        images = {"image_data": list(completion.images)} if completion.images else {}
        if images and "logprobs" in completion.sampling:
            raise RequestError("logprobs", "cannot be combined with images on sglang")
        if not images and (self.reads_ids_alone(completion) or "logprobs" in completion.sampling):
            return "/v1/completions", self._openai_body(completion)
        sampling = {"max_tokens": self._max_tokens} | completion.sampling
        outer = {n: sampling.pop(n) for n in (*REQUEST_OPTIONS, "lora_path") if n in sampling}
        settings = {_NATIVE_NAMES.get(name, name): value for name, value in sampling.items()}
        settings |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
        if completion.grammar is not None:
            settings["structural_tag"] = json.dumps(completion.grammar)
        field = "text" if isinstance(completion.prompt, str) else "input_ids"
        body = {field: completion.prompt, "sampling_params": settings, "stream": True}
        return "/generate", body | outer | images

    async def _with_adapter(self, completion: Completion) -> Completion:
        """The name is `base:adapter`, but the base's own may have colons, as `s3://m` has."""
        name = self._model.get("model", "")
        base = name.partition(":")[0]
        if base != name:
            with suppress(NotReady, LookupError, TypeError):
                served = (await self._connection.look_up("/v1/models"))["data"][0]["id"]
                base = served if f"{name}:".startswith(f"{served}:") else base
        if adapter := name[len(base) + 1 :].strip():
            return replace(completion, sampling=completion.sampling | {"lora_path": adapter})
        return completion

    async def _holds_grammar_back(self, completion: Completion, opening: str) -> bool:
        return False  # it would only under `require_reasoning`, which is never sent
