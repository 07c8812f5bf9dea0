"""The built-in formats, and the parts to declare others with."""

from unspool.formats import parts
from unspool.formats.choice import format_for, learn_format
from unspool.formats.parts import *  # noqa: F403
from unspool.formats.registry import all_formats, register

__all__ = ["all_formats", "format_for", "learn_format", "register"]
__all__ += parts.__all__
