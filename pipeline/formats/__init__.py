"""The built-in formats, and the parts to build others from."""

from unspool.formats import (
    deepseek,
    gemma,
    glm,
    harmony,
    hunyuan,
    kimi_k2,
    kimi_k3,
    llama,
    mistral,
    qwen,
)
from unspool.formats.registry import all_formats, format_for, register
from unspool.prompts.templates import ChatTemplate
from unspool.stages.calls.header_json_reader import Header
from unspool.stages.calls.tagged_reader import Key
from unspool.stages.lexing.terminals import either, marker
from unspool.syntax.envelope import Envelope
from unspool.syntax.format import Format, Start
from unspool.syntax.header_json import HeaderJson
from unspool.syntax.tagged import Tagged
from unspool.syntax.think_tags import think_tags

__all__ = [
    "ChatTemplate",
    "Envelope",
    "Format",
    "Header",
    "HeaderJson",
    "Key",
    "Start",
    "Tagged",
    "all_formats",
    "either",
    "format_for",
    "marker",
    "register",
    "think_tags",
]

for _family in (deepseek, gemma, glm, harmony, hunyuan, kimi_k2, kimi_k3, llama, mistral, qwen):
    register(*_family.FORMATS)
