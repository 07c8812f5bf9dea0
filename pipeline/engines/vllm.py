"""vLLM's `/v1/completions`."""

from functools import cached_property
from typing import Final

import anyio

from unspool.chunks import EngineError
from unspool.engines.connection import NotReady
from unspool.engines.engine import COMMON_OPTIONS, Completion, Engine
from unspool.engines.vllm_images import IMAGE_PATH, image_body
from unspool.requests.chat_request import Json
from unspool.runtime.logs import host_logger

_UNLIKELY_TEXT: Final = "qzjx7vkq9zxjw3qkzv"
_TRIAL_GRAMMAR: Final = {
    "type": "structural_tag",
    "format": {"type": "const_string", "value": _UNLIKELY_TEXT},
}


class Vllm(Engine):
    name = "vllm"
    takes_images = True
    options = COMMON_OPTIONS | {
        "min_tokens",
        "stop_token_ids",
        "bad_words",
        "allowed_token_ids",
        "priority",
        "cache_salt",
    }

    def request(self, completion: Completion) -> tuple[str, Json]:
        if completion.images:
            return IMAGE_PATH, self._model | image_body(completion)
        # A rendered prompt already has its BOS, if it needs one.
        own = {"spaces_between_special_tokens": False, "add_special_tokens": False}
        if "logprobs" in completion.sampling and completion.vocabulary is not None:
            own["return_tokens_as_token_ids"] = True  # as text, parts of characters are all alike
        return "/v1/completions", self._openai_body(completion) | own

    async def _holds_grammar_back(self, completion: Completion, opening: str) -> bool | None:
        """A reasoning parser makes it do so, and no route says whether one runs. So try it."""
        if opening not in self._held:
            async with self._trying:
                if opening not in self._held:
                    try:
                        self._held[opening] = await self._try_a_grammar(completion.prompt)
                    except NotReady:
                        return None
                    except EngineError as error:
                        if error.status != 400:
                            raise
                        return None  # the request itself will show what is wrong with it
                    _report(opening, self._held[opening])
        return self._held[opening]

    async def _try_a_grammar(self, prompt: str | list[int]) -> bool | None:
        about = await self._connection.look_up("/version")
        if not (isinstance(about, dict) and "version" in about):
            return None  # something else speaks vLLM's protocol, and may not expect the trial
        trial = self.complete(prompt, grammar=_TRIAL_GRAMMAR, max_tokens=3, temperature=0)
        text = "".join([delta.text or "" async for delta in trial]).strip()
        return not (text and _UNLIKELY_TEXT.startswith(text))

    @cached_property
    def _held(self) -> dict[str, bool | None]:
        """What the trial showed, for each thing that a prompt may leave open."""
        return {}

    @cached_property
    def _trying(self) -> anyio.Lock:
        return anyio.Lock()


def _report(opening: str, held: bool | None) -> None:
    if held and opening != "reasoning" and (logger := host_logger()) is not None:
        logger.warning(
            "grammar held back",
            effect="vLLM waits for the end of reasoning, so a turn with none is not constrained",
            remedy="run vLLM with unspool's reasoning parser, or with none",
        )
