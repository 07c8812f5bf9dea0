"""Drives the unmodified parsers of transformers and Harmony, in the manner of those in peers.py."""

import json

from peers import Accumulator
from workloads import FORMATS, Call, Parse


class Transformers:
    """`ResponseParser`, with the templates that `transformers serve` has for these formats."""

    MODEL_TYPES = (("qwen3_thinking", "qwen3"), ("qwen3_xml", "qwen3_5"))

    def __init__(self, request):
        from transformers.cli.serving.utils import _RESPONSE_TEMPLATE_FALLBACKS as templates
        from transformers.utils.chat_parsing.response_parser import ResponseParser

        model_type = dict(self.MODEL_TYPES)[request.format]
        self.template = next(found for types, found in templates.items() if model_type in types)
        self.parser_class, self.request = ResponseParser, request

    def open(self):
        prompt = FORMATS[self.request.format].prompt
        return self.parser_class(self.template, prefix=prompt, tools=self.request.tools)

    def stream(self, parser, deltas):
        for text, _ in deltas:
            parser.feed(text)
        message, _ = parser.finalize()  # it keeps the message itself
        functions = (call["function"] for call in message.get("tool_calls", ()))
        calls = tuple(Call(f["name"], json.dumps(f["arguments"])) for f in functions)
        return Parse(message.get("thinking", ""), message.get("content", ""), calls)


class Harmony:
    """`StreamableParser`. It is asked for the channel and the recipient only once a message."""

    def __init__(self, encoding):
        import openai_harmony

        self.library, self.encoding = openai_harmony, encoding
        (self.body_start,) = encoding.encode("<|message|>", allowed_special="all")

    def open(self):
        return self.library.StreamableParser(self.encoding, self.library.Role.ASSISTANT)

    def stream(self, parser, deltas):
        out, body_start, parts = Accumulator(), self.body_start, []
        for _, ids in deltas:
            for token in ids:
                parser.process(token)
                if token == body_start:
                    parts = self._parts_of_message(parser, out)
                elif text := parser.last_content_delta:
                    parts.append(text)
        return out.result()

    @staticmethod
    def _parts_of_message(parser, out):
        if recipient := parser.current_recipient:
            index = len(out.calls)
            out.call(index, recipient.removeprefix("functions."), None)
            return out.calls[index][1]
        return out.reasoning if parser.current_channel == "analysis" else out.content
