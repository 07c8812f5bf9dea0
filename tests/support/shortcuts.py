"""Spares a process that compiles hundreds of formats some repeated work. No result changes."""

import gc
from functools import cache, lru_cache, partial

import regex


def take_shortcuts():
    # Formats share most of their patterns, but all together overflow the cache of `regex`.
    regex.compile = lru_cache(maxsize=4096)(partial(regex.compile, cache_pattern=False))
    # `regex` masks its flags for each character of a pattern, which is a third of its compiling.
    regex.RegexFlag.__and__ = cache(regex.RegexFlag.__and__)
    gc.set_threshold(50_000)
