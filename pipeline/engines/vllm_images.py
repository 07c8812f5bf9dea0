"""vLLM's `/inference/v1/generate`, the only route that takes images beside a prompt's ids."""

import json
from typing import Final

from unspool.engines.engine import Completion
from unspool.requests.chat_request import Json

IMAGE_PATH: Final = "/inference/v1/generate"
_BESIDE_SAMPLING: Final = ("priority", "cache_salt")


def image_body(completion: Completion) -> Json:
    sampling = dict(completion.sampling)
    body = {name: sampling.pop(name) for name in _BESIDE_SAMPLING if name in sampling}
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
