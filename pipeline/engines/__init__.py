"""Sources of `TokenDelta`s: the raw completion streams of inference engines."""

from unspool.chunks import EngineError
from unspool.engines.base import Engine
from unspool.engines.llama import LlamaServer
from unspool.engines.sglang import Sglang
from unspool.engines.vllm import Vllm

__all__ = ["Engine", "EngineError", "LlamaServer", "Sglang", "Vllm"]
