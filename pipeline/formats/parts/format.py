"""A format: one declaration, from which its parser, its writer and its grammar all come."""

import dataclasses
import json
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, Final

from unspool.events import Marker, Message, RequestError, UsageError
from unspool.events.lexical import CALL_CHANNELS
from unspool.formats.parts.dialects import Dialects, in_any_dialect, in_dialect, slotted_markers
from unspool.formats.parts.markers import MarkerLike, lacks_text, text_of
from unspool.formats.parts.second_shape import both_shapes, can_be_told_apart
from unspool.formats.parts.sides import Calls, Channels, Opening, entries_of, modes_of
from unspool.formats.parts.think_tags import ThinkTags
from unspool.formats.parts.versions import VERSION, upgraded
from unspool.grammars.grammar_request import GrammarRequest
from unspool.grammars.kept import StructuralTag, kept
from unspool.part import Part, from_data, to_data
from unspool.prompts.prompt import Renderer
from unspool.requests.chat_request import Json
from unspool.stages.calls.reader import MakeReader, Reader
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.modes import Rule, Table
from unspool.stages.limits import Limits

_SPELLED: Final = ("channels", "calls", "stop", "reserved")
_KEPT_DIALECTS: Final = 32


class Start(Enum):
    """Whether the prompt leaves reasoning open, for callers who do not pass the prompt."""

    CONTENT = "never"
    REASONING = "always"
    REASONING_UNLESS_OFF = "unless thinking is off"
    REASONING_IF_ON = "if thinking is on"

    def opening(self, thinking: bool | None) -> Opening:
        if self is Start.REASONING_UNLESS_OFF:
            return "turn" if thinking is False else "reasoning"
        opened = self is Start.REASONING or (self is Start.REASONING_IF_ON and thinking)
        return "reasoning" if opened else "turn"


@dataclass(frozen=True, repr=False)
class Format(Part):
    """How one family of models writes a turn."""

    name: str
    models: Sequence[str] = ()
    """Patterns for the model ids that use it, in lower case with "-" for "_", ":" and spaces."""
    start: Start = Start.CONTENT
    _: KW_ONLY
    title: str = ""
    """The models, in words."""
    channels: Channels = field(default_factory=ThinkTags)
    calls: Calls | None = None
    stop: Sequence[MarkerLike] = ()
    """The markers that end a turn."""
    reserved: Sequence[MarkerLike] = ()
    """Other control tokens, which have no place in a turn."""
    unspoken: Sequence[str] = ()
    """End tokens that look like prose, and so count only by id."""
    dialects: Dialects | None = None
    prompt: Renderer | None = None

    def _faults(self) -> Iterator[str]:
        if not self.name:
            yield "name must not be empty"
        if lacks_text(*self.stop, *self.reserved, *self.unspoken):
            yield "a marker in stop, reserved or unspoken must not be empty"
        if self.calls and not can_be_told_apart(self.calls):
            yield "calls.also must be an Envelope or an EnvelopeList, or in a list a HeaderJson"
        for pattern in self.models:
            try:
                if re.match(f"(?:{pattern})", ""):
                    yield f"the pattern {pattern!r} in models would match every id"
            except re.error as error:
                yield f"the pattern {pattern!r} in models is no regular expression: {error}"

    def __repr__(self) -> str:
        return f"<Format {self.name}>"

    def __hash__(self) -> int:
        return hash(self.name)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def to_json(self) -> str:
        """The declaration. A format that holds a subclass of yours has none."""
        data = {"version": VERSION, **to_data(self, self.name)}
        return json.dumps(data, indent=2, ensure_ascii=False)

    @staticmethod
    def from_json(text: str | bytes) -> "Format":
        """Reads what `to_json` wrote, in this release or an earlier one."""
        try:
            format = from_data(upgraded(json.loads(text)))
        except (json.JSONDecodeError, UnicodeError, RecursionError, TypeError) as error:
            raise UsageError(f"a format's declaration must be JSON: {error}") from None
        if not isinstance(format, Format):
            raise UsageError('a format\'s declaration must be an object with "part": "Format"')
        return format

    def write(self, message: Message, thinking: bool | None = None) -> str:
        """The output with which a model would say `message`, without its stop token."""
        if message.tool_calls and self.calls is None:
            raise UsageError(f"the format {self.name} has no calls")
        format = self._readable
        return format.channels.write(message, format.calls, self.start.opening(thinking))

    def structural_tag(self, request: GrammarRequest) -> StructuralTag:
        """The grammar of a turn, for xgrammar. Its `gbnf` is the same for llama.cpp."""
        if self.dialects is not None:
            dialect = self.dialects.default if request.dialect is None else request.dialect
            return self.in_dialect(dialect).structural_tag(request)
        return kept(self, request, lambda: self._grammar(request))

    def _grammar(self, request: GrammarRequest) -> Json:
        if request.must_call and self.calls is None:
            raise RequestError("tool_choice", f"cannot require a call: {self.name} has no calls")
        opens_reasoning = self.start is Start.CONTENT and request.may_reason
        request = dataclasses.replace(
            request, markers=self._telltales, opens_reasoning=opens_reasoning
        )
        calls = both_shapes(self.calls)
        if calls is not None and request.opening == "calls":
            node = calls.grammar(request)
        else:
            node = self.channels.grammar(request, calls)
        return {"type": "structural_tag", "format": node}

    def guide(self, controls: Container[str]) -> StructuralTag | None:
        """A grammar for a turn that demands none. It starts at a control token that opens calls."""
        if self.calls is None or (node := self.calls.guide()) is None:
            return None
        openers = {token for rule in self.calls.entries() for token in rule.terminal.tokens}
        guide = StructuralTag(type="structural_tag", format=node)
        guide.triggers = sorted(token for token in openers if token in controls)
        return guide if guide.triggers else None

    @property
    def reasoning_markers(self) -> tuple[str, str] | None:
        """What opens and what closes reasoning, if the format has any."""
        return self._readable.channels.reasoning_markers

    @property
    def call_entries(self) -> list[Rule]:
        """The rules that lead from text into calls. They cost far less than the whole `table`."""
        return entries_of(both_shapes(self._readable.calls))

    def opening_of(self, prompt: str) -> Opening | None:
        """What the end of a prompt leaves open, or None if that lies further back."""
        return self._readable.channels.opening(prompt, self.table.tokens)

    @cached_property
    def reader(self) -> MakeReader:
        calls = both_shapes(self._readable.calls)
        return _no_reader if calls is None else calls.reader()

    @cached_property
    def table(self) -> Table:
        format = self._readable
        return Table(
            modes_of(format.channels, both_shapes(format.calls), format.stop, format.reserved),
            end_tokens=tuple(map(text_of, format.stop)),
            unspoken=tuple(self.unspoken),
            settle=None if self.dialects is None else self._table_for,
        )

    def in_dialect(self, dialect: str | None) -> "Format":
        if self.dialects is None or dialect is None:
            return self
        known = self._in_dialects
        if (format := known.get(dialect)) is None:
            if len(known) >= _KEPT_DIALECTS:
                known.clear()
            spelled = {name: in_dialect(getattr(self, name), dialect) for name in _SPELLED}
            format = known[dialect] = self.replace(dialects=None, **spelled)
        return format

    def dialect_in(self, texts: Iterable[str]) -> str | None:
        """The dialect of the first of `texts` that has a marker, going by its last marker."""
        for text in texts if self.dialects is not None else ():
            if found := list(self._any_marker.finditer(text)):
                return next(group for group in found[-1].groups() if group is not None)
        return None

    def tokens_in(self, prompt: str) -> frozenset[str]:
        """The control tokens, as `prompt` spells them."""
        return self.in_dialect(self.dialect_in([prompt])).table.tokens

    @cached_property
    def _readable(self) -> "Format":
        """This format with no slots: until a marker shows the dialect, it reads them all."""
        if self.dialects is None:
            return self
        spelled = {name: in_any_dialect(getattr(self, name), self.dialects) for name in _SPELLED}
        return self.replace(dialects=None, **spelled)

    @cached_property
    def _in_dialects(self) -> "dict[str, Format]":
        return {}

    @cached_property
    def _any_marker(self) -> re.Pattern[str]:
        assert self.dialects is not None
        texts = set(slotted_markers(tuple(getattr(self, name) for name in _SPELLED)))
        patterns = (self.dialects.any_dialect(text, "({})") for text in sorted(texts))
        return re.compile("|".join(patterns) or "(?!)")

    def _table_for(self, marker: str) -> Table | None:
        dialect = self.dialect_in([marker])
        return None if dialect is None else self.in_dialect(dialect).table

    @cached_property
    def _telltales(self) -> list[str]:
        """What free text must not hold: control tokens, and whatever else would lead out of it."""
        outside = (mode for mode in self.table.modes.values() if mode.channel not in CALL_CHANNELS)
        rules = (rule for mode in outside if mode.unclosed is None for rule in mode.rules)
        leading_out = (t for rule in rules if rule.to for t in rule.terminal.telltales)
        return sorted({*self.table.tokens, *leading_out})


def _no_reader(tools: Toolbox, limits: Limits, opening: Marker) -> Reader:
    raise UsageError("a call reached the drainer of a format that has no calls")
