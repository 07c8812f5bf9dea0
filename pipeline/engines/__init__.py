"""Sources of `TokenDelta`s: the raw completion streams of inference engines."""

from unspool.engines.engine import Engine
from unspool.engines.llama_server import LlamaServer
from unspool.engines.sglang import Sglang
from unspool.engines.vllm import Vllm
from unspool.recordings.chunks import EngineError

__all__ = ["Engine", "EngineError", "LlamaServer", "Sglang", "Vllm"]
