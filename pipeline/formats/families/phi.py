"""Microsoft's Phi-4-mini. At the start of an answer, it also writes the objects with no list.

functools[{"name": "get_weather", "arguments": {"city": "Paris"}}]
"""

from unspool.formats.parts import ChatTemplate, Envelope, EnvelopeList, Format, marker, think_tags

FORMATS = (
    Format(
        "phi4_mini",
        r"phi-?4-?mini",
        title="Phi-4-mini",
        channels=think_tags(),
        calls=EnvelopeList(
            section=(marker("functools", token=False, followed_by=r"\[\s{0,64}+\{"), None),
            also=Envelope(call=(None, None), bare=True),
        ),
        stop=("<|end|>", "<|endoftext|>"),
        reserved=("<|system|>", "<|user|>", "<|assistant|>", "<|tool|>", "<|/tool|>"),
        prompt=ChatTemplate("<|endoftext|>", "<|endoftext|>"),
    ),
)
