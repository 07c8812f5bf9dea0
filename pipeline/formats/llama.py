"""Meta's Llama. Neither version needs a marker before its calls, and neither reasons.

    Llama 3    {"name": "get_weather", "parameters": {"city": "Paris"}}
    Llama 4    [get_weather(city="Paris"), get_time()]

After other text, a call counts only behind `<|python_tag|>` or `<|python_start|>`.
"""

from unspool.prompts.history import one_call_a_message
from unspool.prompts.templates import ChatTemplate
from unspool.requests.chat_request import Json
from unspool.syntax.envelope import Envelope
from unspool.syntax.format import Format
from unspool.syntax.literals import Pythonic
from unspool.syntax.think_tags import think_tags


class _Llama3Template(ChatTemplate):
    def history(self, messages: list[Json]) -> list[Json]:
        return one_call_a_message(super().history(messages))


FORMATS = (
    Format(
        "llama3",
        (r"llama-?3(?![0-9b]|.*nemotron)",),
        title="Llama 3.1, 3.2, 3.3",
        channels=think_tags(None),
        calls=Envelope(call=("<|python_tag|>", None), arguments_key="parameters", bare=True),
        stop=("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"),
        reserved=("<|start_header_id|>", "<|end_header_id|>", "<|begin_of_text|>"),
        prompt=_Llama3Template("<|begin_of_text|>", "<|eot_id|>"),
    ),
    Format(
        "llama4",
        (r"llama-?4(?![0-9b])",),
        title="Llama 4",
        channels=think_tags(None),
        calls=Pythonic(("<|python_start|>", "<|python_end|>")),
        stop=("<|eot|>", "<|eom|>", "<|end_of_text|>"),
        reserved=("<|header_start|>", "<|header_end|>", "<|begin_of_text|>"),
        prompt=ChatTemplate("<|begin_of_text|>", "<|eot|>"),
    ),
)
