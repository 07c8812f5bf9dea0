"""The formats that may fit a template, from the best known to the wholly new."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from unspool.events import Message, UsageError
from unspool.formats import ChatTemplate, Format, all_formats
from unspool.learning.fitted_calls import fit_calls
from unspool.learning.fitted_channels import Layout, fit_layout
from unspool.learning.fitted_tags import with_cdata
from unspool.learning.probe_turns import IDS, NAMES, PLAIN
from unspool.learning.respelling import new_spellings, respelled
from unspool.learning.transcript import Transcript, token_in
from unspool.learning.turn_edges import split_stop, start_of, stop_marker
from unspool.syntax.delimited import Delimited
from unspool.syntax.markers import Spelling, marker, text_of
from unspool.syntax.part import Part
from unspool.syntax.sides import Calls
from unspool.syntax.tagged import Tagged
from unspool.syntax.think_tags import ThinkTags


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
        for format in known:
            if self._has_right_edges(format):
                yield Learned(format, f"The chat template writes turns as {format.name} does.")
        for format in known:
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
        """A format whose calls the template does not show: as it is, and then ever more changed."""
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
        plain, lexicon = self._transcript.plain, self._transcript.lexicon
        shown = plain["a call"].text
        source = self._transcript.template.source
        ranked = []
        for format in dict.fromkeys([*filter(None, [self._expected]), *all_formats()]):
            if format.calls is None:
                continue
            spoken = self._spoken(format)
            assert spoken.calls is not None
            written = _written(spoken.calls, "a call")
            is_bare = shown.lstrip()[:1] in "[{" and bool(spoken.calls.beginnings())
            texts = [text for text in _texts(spoken.calls) if len(text) > 3]
            if not (is_bare or any(text in shown for text in texts) or format is self._expected):
                continue
            strange = sum(found not in shown for found in set(lexicon.markers(written)))
            foreign = set(lexicon.markers(self._calls_text)) - {
                m for t in texts for m in lexicon.markers(t)
            }
            if (
                strange
                and foreign - set(lexicon.markers(written))
                and isinstance(format.channels, ThinkTags)
                and not any(t in self._calls_text[:60] for t in texts)
            ):
                continue
            others = [*_texts(spoken.channels), *(marker(m).text for m in spoken.reserved)]
            known = sum(text in source for text in set(others)) - len(set(others)) / 4
            rank = format is not self._expected, written.strip() not in shown, strange, -known
            ranked.append((rank, len(format.name), format))
        return [format for *_, format in sorted(ranked, key=lambda entry: entry[:2])]

    @property
    def _calls_text(self) -> str:
        return self._layout.calls["a call"]

    def _respelled(self) -> Iterator[Learned]:
        plain, lexicon = self._transcript.plain, self._transcript.lexicon
        turn = "two calls" if "two calls" in self._layout.calls else "a call"
        reasoned = plain.get("a reasoned answer", plain["an answer"])
        for format in {(repr(f.calls), type(f.channels)): f for f in all_formats()[::-1]}.values():
            if format.calls is None or format.dialects is not None:
                continue
            why = f"The chat template writes calls as {format.name} does, with other markers."
            tokens = {*_tokens(format.calls), *_tokens(format.channels)}
            if isinstance(format.channels, ThinkTags):
                written, shown = _written(format.calls, turn), self._layout.calls[turn]
                if found := new_spellings(written, shown, tokens, lexicon):
                    with suppress(UsageError):  # it holds code
                        yield Learned(
                            self._new(
                                respelled(format.calls, found),
                                format.replace(reserved=(), prompt=None),
                            ),
                            why,
                        )
                continue
            written, shown = (
                format.write(reasoned.message),
                split_stop(reasoned.text, self._stops)[0],
            )
            # The stop token may take the place of the last message's end.
            shorter = written[: written.rindex(reasoned.message.content)] + reasoned.message.content
            for text in (written, shorter):
                if found := new_spellings(text, shown, tokens, lexicon):
                    found |= zip(map(text_of, format.stop), self._stops, strict=False)
                    with suppress(UsageError):
                        yield Learned(
                            self._with_edges(respelled(format.replace(prompt=None), found)), why
                        )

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
        used = {*_texts(channels), *_texts(calls), *(marker(stop).text for stop in stops)}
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
    if (
        name == "call" and opening and isinstance(calls, Delimited)
    ):  # the framing is written before every call
        separator = calls.spacing if calls.separator is None else calls.separator
        separator += marker(opening).before
        changes["separator"] = separator.removesuffix(before)
    opening = opening and marker(opening).replace(before=before)
    closing = closing and marker(closing, after=after)
    return calls.replace(**{name: (opening, closing)}, **changes)


def _spellings(value: Any) -> Iterator[Spelling]:
    """Every marker that a part declares, and any other text of its fields as if it were one."""
    if isinstance(value, Spelling):
        yield value
        yield from _spellings(value.variants)
    elif isinstance(value, str) and value.strip():
        yield Spelling(value)
    elif isinstance(value, tuple):
        for item in value:
            yield from _spellings(item)
    elif isinstance(value, Part):
        for field in dataclasses.fields(value):
            if field.name not in ("also", "separator") and not field.name.endswith(
                ("_key", "header", "_position")
            ):
                yield from _spellings(getattr(value, field.name))


def _texts(part: Part | None) -> list[str]:
    return [spelling.text for spelling in _spellings(part)]


def _tokens(part: Part) -> Sequence[str]:
    return [t for s in _spellings(part) for t in ((s.text,) if s.tokens is None else s.tokens) if t]
