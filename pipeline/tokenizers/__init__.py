"""Tokenizers: loading them from files, and adapting those of other libraries."""

from unspool.tokenizers.base import Tokenizer
from unspool.tokenizers.load import load_tokenizer

__all__ = ["Tokenizer", "load_tokenizer"]
