"""Tokenizers: loading them from files, and adapting those of other libraries."""

from unspool.tokenizers.load import load_tokenizer
from unspool.tokenizers.tokenizer import Tokenizer

__all__ = ["Tokenizer", "load_tokenizer"]
