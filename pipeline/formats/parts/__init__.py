"""The parts to declare a format with. `unspool.formats` offers them under the same names."""

from unspool.formats.parts.delimited import HeaderJson
from unspool.formats.parts.dialects import Dialects
from unspool.formats.parts.elements import Elements
from unspool.formats.parts.envelope import Envelope, EnvelopeList
from unspool.formats.parts.format import Format, Start
from unspool.formats.parts.headed_messages import Messages
from unspool.formats.parts.headers import Attributes, Pattern, Recipient
from unspool.formats.parts.literals import Braced, Pythonic
from unspool.formats.parts.markers import either, marker
from unspool.formats.parts.nested import Nested
from unspool.formats.parts.tagged import Tagged
from unspool.formats.parts.think_tags import think_tags
from unspool.prompts.hunyuan_template import HyTemplate
from unspool.prompts.kimi.k2_template import KimiTemplate
from unspool.prompts.kimi.k3_encoder import KimiEncoder
from unspool.prompts.templates import ChatTemplate

__all__ = [
    "Attributes",
    "Braced",
    "ChatTemplate",
    "Dialects",
    "Elements",
    "Envelope",
    "EnvelopeList",
    "Format",
    "HeaderJson",
    "HyTemplate",
    "KimiEncoder",
    "KimiTemplate",
    "Messages",
    "Nested",
    "Pattern",
    "Pythonic",
    "Recipient",
    "Start",
    "Tagged",
    "either",
    "marker",
    "think_tags",
]
