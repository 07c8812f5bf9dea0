"""Sources of `TokenDelta`s: inference engines, over HTTP or in this process."""

from unspool.chunks import EngineError
from unspool.engines.discovery import find_engine
from unspool.engines.engine import Engine
from unspool.engines.llama_server import LlamaServer
from unspool.engines.sglang import Sglang
from unspool.engines.sglang_outputs import from_sglang
from unspool.engines.transformers_generate import from_transformers
from unspool.engines.vllm import Vllm
from unspool.engines.vllm_outputs import from_vllm

__all__ = [
    "Engine",
    "EngineError",
    "LlamaServer",
    "Sglang",
    "Vllm",
    "find_engine",
    "from_sglang",
    "from_transformers",
    "from_vllm",
]
