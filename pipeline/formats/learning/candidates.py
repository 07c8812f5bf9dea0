"""The formats that may fit a template, from the best known to the wholly new."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from unspool.events import Message, UsageError
from unspool.formats.learning.fitted_calls import fit_calls, with_cdata
from unspool.formats.learning.fitted_channels import Layout, fit_layout
from unspool.formats.learning.probe_turns import CONTENT, IDS, NAMES, PLAIN
from unspool.formats.learning.respelling import new_spellings, respelled, texts_in, tokens_in
from unspool.formats.learning.transcript import Transcript, split_stop, start_of, stop_marker
from unspool.formats.parts import ChatTemplate, Format, Messages
from unspool.formats.parts.delimited import Delimited
from unspool.formats.parts.markers import Spelling, marker, text_of
from unspool.formats.parts.sides import Calls
from unspool.formats.parts.tagged import Tagged
from unspool.formats.parts.think_tags import ThinkTags
from unspool.formats.registry import all_formats
from unspool.tokenizers.model_config import token_in


class Learned(NamedTuple):
    format: Format
    why: str
    """A sentence that says how the format was found."""


class Candidates:
    def __init__(self, transcript: Transcript, stops: list[str], expected: Format | None) -> None:
        self._transcript, self._stops, self._expected = transcript, stops, expected

    def __iter__(self) -> Iterator[Learned]:
        if "a call" not in self._transcript.plain:
            yield Learned(self._new(None), "The chat template has no tools, so there are no calls.")
            return
        known = self._alike()
        # What the model's id suggests is kept, even in part, before any other format is tried.
        for group in (known[:1], known[1:]) if self._expected else (known,):
            for format in filter(self._has_right_edges, group):
                yield Learned(format, f"The chat template writes turns as {format.name} does.")
            for format in group:
                why = f"The chat template writes calls as {format.name} does; the rest was learned."
                if format is self._expected or not isinstance(format.channels, ThinkTags):
                    yield Learned(self._with_edges(format), why)
                if format.calls is not None and isinstance(format.channels, ThinkTags):
                    yield Learned(self._new(self._spoken(format).calls, format), why)
        yield from self._respelled()
        if calls := fit_calls(self._layout.calls, self._transcript.lexicon):
            if isinstance(calls, Tagged) and "<![CDATA[" in self._transcript.template.source:
                calls = with_cdata(calls)
            why = f"It was learned from the chat template, whose calls are {type(calls).__name__}."
            yield Learned(self._new(calls), why)

    def versions_of(self, format: Format) -> Iterator[Format]:
        """A format as it is, and then with ever more of it taken from the template."""
        if self._has_right_edges(format):
            yield format
        yield self._with_edges(format)
        yield self._new(self._spoken(format).calls, format)

    def _has_right_edges(self, format: Format) -> bool:
        spoken = self._spoken(format)
        stops = {*(marker(stop).text for stop in spoken.stop), *spoken.unspoken}
        return stops >= set(self._stops) and format.start is start_of(spoken, self._transcript)

    @cached_property
    def _layout(self) -> Layout:
        return fit_layout(self._transcript, self._stops)

    def _spoken(self, format: Format) -> Format:
        return format.in_dialect(format.dialect_in(s.text for s in self._transcript.plain.values()))

    def _alike(self) -> list[Format]:
        """The known formats whose markers the template writes, the likeliest first.

        This looks only at text, since to compile a format takes much longer.
        """
        shown, source = self._transcript.plain["a call"].text, self._transcript.template.source

        def is_alike(format: Format) -> bool:
            calls = self._spoken(format).calls
            if calls is None or format == self._expected:
                return False
            is_bare = shown.lstrip().startswith(("[", "{")) and bool(calls.beginnings())
            return is_bare or any(len(text) > 3 and text in shown for text in texts_in(calls))

        def unlikeness(format: Format) -> tuple[float, ...]:
            spoken = self._spoken(format)
            assert spoken.calls is not None
            written = _written(spoken.calls, "a call").strip()
            strange = {m for m in self._transcript.lexicon.markers(written) if m not in shown}
            others = {*texts_in(spoken.channels), *texts_in(spoken.reserved)}
            familiar = sum(text in source for text in others) - len(others) / 4
            return written not in shown, len(strange), -familiar, len(format.name)

        alike = sorted(filter(is_alike, all_formats()), key=unlikeness)
        return [self._expected, *alike] if self._expected else alike

    def _respelled(self) -> Iterator[Learned]:
        by_syntax: dict[object, Format] = {}
        for format in sorted(all_formats(), key=lambda format: len(format.name)):
            by_syntax.setdefault((repr(format.calls), type(format.channels)), format)
        for format in by_syntax.values():
            if format.calls is None or format.dialects is not None:
                continue
            why = f"The chat template writes calls as {format.name} does, with other markers."
            with suppress(UsageError):  # a format that holds code cannot be respelled
                if changed := self._in_other_markers(format, format.calls):
                    yield Learned(changed, why)

    def _in_other_markers(self, format: Format, calls: Calls) -> Format | None:
        plain, lexicon = self._transcript.plain, self._transcript.lexicon
        tokens = {*tokens_in(calls), *tokens_in(format.channels)}
        if isinstance(format.channels, ThinkTags):
            turn = "two calls" if "two calls" in self._layout.calls else "a call"
            found = new_spellings(_written(calls, turn), self._layout.calls[turn], tokens, lexicon)
            return self._new(respelled(calls, found), format) if found else None
        # Such calls are bound up with the channels, so the format is respelled as a whole.
        message, _, text = plain.get("a reasoned answer", plain["an answer"])
        written, shown = format.write(message), split_stop(text, self._stops)[0]
        if isinstance(format.channels, Messages):
            written += text_of(format.channels.end[0])
        # The stop token may take the place of the last message's end.
        for text in (written, written.rpartition(CONTENT)[0] + CONTENT):
            if found := new_spellings(text, shown, tokens, lexicon):
                found |= zip(map(text_of, format.stop), self._stops, strict=False)
                return self._with_edges(respelled(format.replace(prompt=None), found))
        return None

    def _with_edges(self, format: Format) -> Format:
        """A known format, with the template's start and stops."""
        spoken = self._spoken(format)
        own = {marker(stop).text for stop in spoken.stop} | set(spoken.unspoken)
        changed = self._renamed(spoken, spoken)
        stop = [*spoken.stop, *(s for s in self._stop_markers() if marker(s).text not in own)]
        return changed.replace(stop=stop, start=start_of(spoken, self._transcript))

    def _new(self, calls: Calls | None, like: Format | None = None) -> Format:
        layout, lexicon = self._layout, self._transcript.lexicon
        channels, stops = layout.channels, self._stop_markers()
        if like and isinstance(like.channels, ThinkTags) and isinstance(channels, ThinkTags):
            ends = channels.calls_end_reasoning or like.channels.calls_end_reasoning
            channels = channels.replace(calls_end_reasoning=ends)
        calls = calls and _framed(calls, layout.before_calls, layout.after_calls)
        used = {*texts_in(channels), *texts_in(calls), *(marker(stop).text for stop in stops)}
        # The markers that begin a turn have no place inside one.
        roles = dict.fromkeys(lexicon.markers(self._transcript.prompts[None]))
        reserved = [
            m
            for m in roles
            if not any(m in text for text in used) and not re.fullmatch(r"</?\w+>", m)
        ]
        format = Format("learned", channels=channels, calls=calls, stop=stops, reserved=reserved)
        return self._renamed(format, like).replace(start=start_of(format, self._transcript))

    def _stop_markers(self) -> list[str | Spelling]:
        stops = dict.fromkeys([*self._stops, *self._transcript.lexicon.end_tokens])
        return list(map(stop_marker, stops))

    def _renamed(self, format: Format, like: Format | None) -> Format:
        config = self._transcript.template.config
        prompt = ChatTemplate(token_in(config, "bos_token"), token_in(config, "eos_token"))
        if like is not None and like is self._expected and isinstance(like.prompt, ChatTemplate):
            prompt = like.prompt
        name = "learned" if like is None else f"{like.name}_learned"
        return format.replace(name=name, models=(), title="", prompt=prompt)


def _written(calls: Calls, turn: str) -> str:
    message: Message = PLAIN[turn]
    return calls.write([replace(c, id=IDS[NAMES.index(c.name)]) for c in message.tool_calls])


def _framed(calls: Calls, before: str, after: str) -> Calls:
    """The calls, with the whitespace that the template puts between them and the answer."""
    name = next((n for n in ("section", "wrapper", "call") if getattr(calls, n, None)), None)
    if name is None:
        return calls
    opening, closing = getattr(calls, name)
    changes: dict[str, Any] = {}
    if name == "call" and opening and isinstance(calls, Delimited):
        # The opener's framing is written before every call, so the separator must not repeat it.
        separator = calls.spacing if calls.separator is None else calls.separator
        separator += marker(opening).before
        changes["separator"] = separator.removesuffix(before)
    opening = opening and marker(opening).replace(before=before)
    closing = closing and marker(closing, after=after)
    return calls.replace(**{name: (opening, closing)}, **changes)
