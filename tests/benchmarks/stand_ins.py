"""Stand-ins for models: each turns an output into the deltas that an engine would send."""

import codecs
import json

from workloads import FORMATS, TOOLS, Call, Parse, Request, prompt_text, stand_in, tokenize


class StandIn:
    """A model in one of `FORMATS`, with the small public tokenizer."""

    def __init__(self, format):
        self._spec = FORMATS[format]
        tokenizer = stand_in(self._spec.markers)
        prompt = tokenize(tokenizer, prompt_text(tokenizer) + self._spec.prompt)
        self.request = Request(format, tokenizer, [i for _, i in prompt], TOOLS)

    def stream(self, output, step):
        """The deltas of an output, `step` tokens each, and what they must parse to."""
        pieces = self._pieces(output)
        groups = (pieces[at : at + step] for at in range(0, len(pieces), step))
        deltas = [("".join(text for text, _ in group), [i for _, i in group]) for group in groups]
        reasoning, content, calls = output
        return deltas, Parse(reasoning, content, tuple(Call(n, json.dumps(a)) for n, a in calls))

    def vocabulary_stream(self):
        """Each word of the vocabulary once in every channel, as a server has after some minutes."""
        words = [
            (text, [i])
            for i, text in enumerate(self._vocabulary())
            if text and text.isprintable() and set(text).isdisjoint('<"\\')
        ]
        deltas, _ = self.stream(("@", "@", [("write_file", {"content": "a @ b"})]), 1)
        return [new for delta in deltas for new in (words if "@" in delta[0] else [delta])]

    def _pieces(self, output):
        """The last is the stop token, whose text a server drops."""
        tokenizer = self.request.tokenizer
        stop = tokenizer.convert_tokens_to_ids(self._spec.stop)
        return [*tokenize(tokenizer, self._spec.render(*output)), ("", stop)]

    def _vocabulary(self):
        tokenizer = self.request.tokenizer
        return tokenizer.backend_tokenizer.decode_batch([[i] for i in range(tokenizer.vocab_size)])


class GptOss(StandIn):
    """gpt-oss with its real vocabulary, since Harmony's parser takes no other."""

    _ORDINARY_TOKENS = 199_998

    def __init__(self):
        import openai_harmony
        import tiktoken

        self.encoding = encoding = openai_harmony.load_harmony_encoding("HarmonyGptOss")
        self._bytes = [
            bytes(encoding._inner.decode_bytes([i])) for i in range(self._ORDINARY_TOKENS)
        ]
        tokenizer = tiktoken.Encoding(
            "gpt-oss",
            pat_str=".",  # unspool only looks tokens up in it
            mergeable_ranks={piece: i for i, piece in enumerate(self._bytes)},
            special_tokens={text: self._encode(text)[0] for text in encoding.special_tokens_set},
        )
        self.request = Request("harmony", tokenizer, self._encode("<|start|>assistant"), TOOLS)

    def _encode(self, text):
        return self.encoding.encode(text, allowed_special="all")

    def _pieces(self, output):
        reasoning, content, calls = output
        messages = [f"<|channel|>analysis<|message|>{reasoning}<|end|>"]
        if content:
            messages.append(
                f"<|channel|>final<|message|>{content}<|{'end' if calls else 'return'}|>"
            )
        messages += [
            f"<|channel|>commentary to=functions.{name} <|constrain|>json"
            f"<|message|>{json.dumps(arguments)}<|call|>"
            for name, arguments in calls
        ]
        *ids, stop = self._encode("<|start|>assistant".join(messages))
        decode = codecs.getincrementaldecoder("utf-8")().decode
        bytes_of = self.request.tokenizer.decode_single_token_bytes
        return [*((decode(bytes_of(i)), i) for i in ids), ("", stop)]

    def _vocabulary(self):
        return [piece.decode(errors="replace") for piece in self._bytes]
