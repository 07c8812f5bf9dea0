"""The built-in formats, and the parts to declare others with."""

from unspool.formats.choice import format_for, learn_format
from unspool.formats.registry import all_formats, register
from unspool.prompts.hunyuan_template import HyTemplate
from unspool.prompts.kimi.k2_template import KimiTemplate
from unspool.prompts.kimi.k3_encoder import KimiEncoder
from unspool.prompts.templates import ChatTemplate
from unspool.stages.calls.reader import Header, Key
from unspool.syntax.braced import Braced
from unspool.syntax.dialects import Dialects
from unspool.syntax.elements import Elements
from unspool.syntax.envelope import Envelope, EnvelopeList
from unspool.syntax.format import Format, Start
from unspool.syntax.headed_messages import Messages
from unspool.syntax.header_json import HeaderJson
from unspool.syntax.headers import Attributes, Pattern, Recipient
from unspool.syntax.markers import either, marker
from unspool.syntax.nested import Nested
from unspool.syntax.pythonic import Pythonic
from unspool.syntax.tagged import Tagged
from unspool.syntax.think_tags import think_tags

__all__ = [
    "Attributes",
    "Braced",
    "ChatTemplate",
    "Dialects",
    "Elements",
    "Envelope",
    "EnvelopeList",
    "Format",
    "Header",
    "HeaderJson",
    "HyTemplate",
    "Key",
    "KimiEncoder",
    "KimiTemplate",
    "Messages",
    "Nested",
    "Pattern",
    "Pythonic",
    "Recipient",
    "Start",
    "Tagged",
    "all_formats",
    "either",
    "format_for",
    "learn_format",
    "marker",
    "register",
    "think_tags",
]
