"""vLLM's `/v1/completions`, and its `/inference/v1/generate` for images."""

import json
from contextlib import suppress
from functools import partial
from typing import Final

from unspool.chunks import EngineError
from unspool.engines.connection import NotReady
from unspool.engines.engine import COMMON_OPTIONS, REQUEST_OPTIONS, Completion, Engine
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
        *REQUEST_OPTIONS,
    }

    def request(self, completion: Completion) -> tuple[str, Json]:
        if completion.images:
            return "/inference/v1/generate", self._model | _image_body(completion)
        # A rendered prompt already has its BOS, if it needs one.
        own = {"spaces_between_special_tokens": False, "add_special_tokens": False}
        if "logprobs" in completion.sampling and completion.vocabulary is not None:
            own["return_tokens_as_token_ids"] = True  # as text, parts of characters are all alike
        return "/v1/completions", self._openai_body(completion) | own

    async def _holds_grammar_back(self, completion: Completion, opening: str) -> bool | None:
        """A reasoning parser makes it do so, and no route says whether one runs. So try it."""
        with suppress(NotReady):  # a busy vLLM needs the right grammar too
            about = await self._connection.look_up("/version")
            if not (isinstance(about, dict) and "version" in about):
                return None  # something else speaks vLLM's protocol, and may not expect the trial
        trial = partial(self._try_a_grammar, completion, opening)
        try:
            return await self._connection.answers.get(f"grammar in {opening}", trial)
        except EngineError as error:
            if error.status != 400:
                raise
            return None  # the request itself will show what is wrong with it

    async def _try_a_grammar(self, completion: Completion, opening: str) -> bool:
        options: Json = {name: completion.sampling.get(name) for name in REQUEST_OPTIONS}
        options |= {"grammar": _TRIAL_GRAMMAR, "max_tokens": 3, "temperature": 0}
        deltas = [delta async for delta in self.complete(completion.prompt, **options)]
        if deltas[-1].finish_reason not in ("stop", "length"):
            raise EngineError("the engine broke off the trial of a grammar")
        text = "".join(delta.text or "" for delta in deltas).strip()
        held = not (text and _UNLIKELY_TEXT.startswith(text))
        _report(opening, held)
        return held


def _image_body(completion: Completion) -> Json:
    """For the only route that takes images beside a prompt's ids."""
    sampling = dict(completion.sampling)
    body = {name: sampling.pop(name) for name in REQUEST_OPTIONS if name in sampling}
    sampling |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
    if completion.grammar is not None:
        sampling["structured_outputs"] = {"structural_tag": json.dumps(completion.grammar)}
    return body | {
        "token_ids": completion.prompt,
        "content_parts": [{"type": "image_url", "url": url} for url in completion.images],
        "sampling_params": sampling,
        "output_mode": "text",
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def _report(opening: str, held: bool) -> None:
    if held and opening != "reasoning" and (logger := host_logger()) is not None:
        logger.warning(
            "grammar held back",
            effect="vLLM waits for the end of reasoning, so a turn with none is not constrained",
            remedy="run vLLM with unspool's reasoning parser, or with none",
        )
