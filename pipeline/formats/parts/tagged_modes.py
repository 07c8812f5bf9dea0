"""The lexer's modes inside a tagged call.

    header --key[0]--> key --key[1]--> before value --value[0]--> value --value[1]--> gap
                        ^-----------------------------key[0]---------------------------'

Nothing is escaped in a value, so its closing marker counts only if a marker that can follow a
value comes next. The other rules here mend slips. Each is for one marker that is missing, doubled
or damaged, and applies only where the markers around it leave one reading.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from unspool.events import Code, Role
from unspool.events.lexical import GAP, HEADER, JSON, KEY, VALUE
from unspool.formats.parts.delimited import CALL, RESPELLED_TAG
from unspool.formats.parts.markers import as_attribute
from unspool.stages.lexing.modes import JsonBody, Mode, Rule, slipping, spaced
from unspool.stages.lexing.terminals import NOTHING, SPACE, Terminal, lookahead, next_is
from unspool.stages.limits import HELD_WHITESPACE

_BEFORE_VALUE: Final = "call.before_value"
_QUOTED_CALL: Final = "call.quoted_call"
_AFTER_JSON: Final = "call.after_json"
_MARKUP: Final = "call.markup"
"""In a value that has tags of its own, which are spelled as a model may misspell a key's."""
_UNQUOTED_NAME: Final = "call.unquoted_name"
_UNQUOTED_KEY: Final = "call.unquoted_key"

_LINE_BREAK: Final = Terminal("\n", "\n", "\n")
_BRACKET: Final = Terminal(">", '"?>', '">')
_UNQUOTED: Final = r'(?!")[^<>\n]{1,256}+(?=>)'
"""The rest of a tag, from the value of an attribute that lacks its double quotes."""
_WORD: Final = r"[\w.$@-]{1,256}+"
# Whitespace past the limit ends a value too, and the drainer then names the limit.
_TOO_MUCH_SPACE: Final = rf"\s{{{HELD_WHITESPACE + 1}}}"
_UNCLOSED_VALUE: Final = "A value lacked its closing marker."
_UNOPENED_KEY: Final = "A key lacked its opening marker."


@dataclass(frozen=True, kw_only=True)
class TaggedModes:
    """The terminals of a `Tagged`, which describes them."""

    call_open: Terminal
    name_end: Terminal | None
    empty_call: Terminal | None
    key_open: Terminal
    key_close: Terminal
    value_open: Terminal | None
    value_close: Terminal
    json_body: tuple[Terminal, Terminal] | None
    bare_json: bool
    spacing: str

    def modes(self, exits: tuple[Rule, ...], stops: Sequence[Terminal]) -> list[Mode]:
        """`exits` begins with the call's own closer."""
        arguments = [Rule(self.key_open, to=KEY)]
        if self.json_body is not None:
            arguments.append(Rule(self.json_body[0], to=JSON))
        followers = [*(rule.terminal for rule in (*arguments, *exits)), *stops]
        value = markup = self._value_rules(followers, exits, stops)
        modes = self._json_modes(exits)
        if respelled := as_attribute(self.key_open):
            arguments.append(Rule(respelled, Role.NO_OPENER, KEY, RESPELLED_TAG))
            followers = [*followers, respelled]
            value = (
                *self._value_rules(followers, exits, stops),
                Rule(respelled, Role.QUOTED, _MARKUP),
            )
            modes.append(Mode(_MARKUP, VALUE, markup, verbatim=True))
        stray_closer = _dropped(self.value_close.followed_by(next_is(*followers)))
        header = [*self._header_rules(arguments, exits), stray_closer]
        if self._unopened_key is not None:
            header.append(_dropped(self.key_close.followed_by(next_is(*followers))))
        after_key = VALUE if self.value_open is None else _BEFORE_VALUE
        gap = [*arguments, *self._gap_slips(after_key, followers), stray_closer, *exits]
        key = [Rule(self.key_close, Role.KEY_END, after_key), _dropped(self.key_open), *exits]
        if self.key_close.text.endswith("\n"):
            key.append(Rule(_LINE_BREAK, Role.KEY_END, after_key, "A key was never closed."))
        if _ends_attribute(self.key_close):
            key.append(_unquoted(self.key_close, _UNQUOTED_KEY))
            modes.append(Mode(_UNQUOTED_KEY, KEY, (Rule(_BRACKET, Role.KEY_END, after_key),)))
        if self.name_end is not None and _ends_attribute(self.name_end):
            header.append(_unquoted(self.name_end, _UNQUOTED_NAME))
            modes.append(Mode(_UNQUOTED_NAME, HEADER, (Rule(_BRACKET, to=GAP),)))
        if self.value_open is not None:
            key.append(Rule(self.value_open, Role.KEY_END, VALUE, "A key was never closed."))
            modes.append(self._before_value(self.value_open, [*arguments, *exits]))
        return [
            Mode(CALL, HEADER, tuple(header)),
            Mode(GAP, GAP, tuple(gap)),
            Mode(KEY, KEY, tuple(key)),
            Mode(VALUE, VALUE, value, verbatim=True),
            Mode(_QUOTED_CALL, VALUE, (Rule(_whole(exits[0].terminal), to=VALUE),), verbatim=True),
            *modes,
        ]

    @property
    def key_head(self) -> str:
        """A pattern for what a `NEXT_KEY` marker holds. Group 1 is the key."""
        return f"(?:{self._after_value}|{self._opened_key}){self._rest_of_head('({})')}"

    @property
    def _opened_key(self) -> str:
        return f"{self._lost_closer}(?:{self.key_open.pattern})"

    @property
    def _after_value(self) -> str:
        """A value's closing marker, and whatever is left of the next key's opening one."""
        return f"(?:{self.value_close.pattern}){SPACE}(?:{_stem(self.key_open)})?+"

    @property
    def _lost_closer(self) -> str:
        """The framing that would have stood around a value's closing marker."""
        text = self.value_close.text
        before = text[: len(text) - len(text.lstrip())]
        return "".join(f"(?:{space})?" for space in (before, self.spacing) if space)

    def _rest_of_head(self, key: str = "{}") -> str:
        """A key, and the markers from there to its value."""
        close = f"(?:{self.key_close.pattern})"
        value_open = "" if self.value_open is None else f"{SPACE}(?:{self.value_open.pattern})"
        ends = f"{close}|{self.value_close.pattern}|{self.key_open.pattern}"
        text = rf"(?:(?!{ends})[^\n]){{1,256}}+"
        if _ends_attribute(self.key_close):
            text, close = rf"(?:[\w ]{{0,32}}+={_UNQUOTED}|{text}(?={close}))", _BRACKET.pattern
        elif (bare := self.key_close.text.rstrip()) != self.key_close.text:
            # If all this is only text, a line break after it may belong to the value's closer.
            close = f"{re.escape(bare)}(?={self.value_close.pattern})|{close}"
        return key.format(text) + f"(?>{close})" + value_open

    @property
    def _unopened_key(self) -> str | None:
        """A pattern for a key with only its closing marker, if that marker ends nothing else."""
        distinct = (
            self.name_end is None or self.name_end.text.strip() != self.key_close.text.strip()
        )
        return (
            f"{_WORD}(?:{self.key_close.pattern})" if distinct and self.key_close.tokens else None
        )

    def _header_rules(self, arguments: list[Rule], exits: tuple[Rule, ...]) -> list[Rule]:
        close, *others = exits
        rules = [*arguments, *self._mistaken_openers(), *self._bare_json(), close]
        if self.name_end is not None:
            early = slipping(rules, "A call's name lacked its closing marker.")
            rules = [Rule(self.name_end, to=GAP), *early]
        elif self._unopened_key is not None:
            rules.append(Rule(_LINE_BREAK.followed_by(self._unopened_key), to=GAP))
        if self.empty_call is not None:
            rules.insert(0, replace(close, terminal=self.empty_call))
        return [*rules, *others]

    def _mistaken_openers(self) -> list[Rule]:
        if self._unopened_key is None:
            return []
        return [Rule(self.call_open.followed_by(self._unopened_key), to=KEY, slip=_UNOPENED_KEY)]

    def _gap_slips(self, after_key: str, followers: list[Terminal]) -> list[Rule]:
        rules = self._mistaken_openers()
        if self.name_end is not None and self._unopened_key is None:
            # A call's tag that a value follows is a key's, and does not end the call that is open.
            head = f"{self._rest_of_head()}(?!{next_is(*followers)})"
            rules.append(Rule(self.call_open.followed_by(head), Role.NO_OPENER, KEY, _UNOPENED_KEY))
        if self._unopened_key is not None:
            rules.append(Rule(self.key_close, Role.KEY_END, after_key, _UNOPENED_KEY))
        if self.name_end is not None and self.name_end.tokens:
            rules.append(_dropped(self.name_end))
        return [*rules, *self._bare_json()]

    def _bare_json(self) -> list[Rule]:
        slip = "A call had JSON in place of keys and values."
        brace = lookahead(rf'\{{{SPACE}["}}]', starts="{")
        return [Rule(brace, to=JSON, slip=slip, code=Code.IRREGULAR_SYNTAX)] * self.bare_json

    def _before_value(self, value_open: Terminal, onward: list[Rule]) -> Mode:
        rules = spaced([Rule(value_open, to=VALUE), _dropped(self.key_close), *onward])
        slip = "A value lacked its opening marker."
        unopened = Rule(Terminal("", self._spacing, ""), Role.NO_OPENER, VALUE, slip)
        stem = Terminal("", _stem(value_open), "")
        # With a ">" nearby, it may be a tag with more in it, and where the value begins is unknown.
        cut_short = stem.followed_by(r"[^<>\n]{0,64}+[^>]")
        rules += spaced([Rule(cut_short, to=VALUE, slip=slip), Rule(stem, Role.MISPLACED, GAP)])
        return Mode(
            _BEFORE_VALUE,
            GAP,
            (*rules, Rule(lookahead(_TOO_MUCH_SPACE), to=GAP), unopened),
            otherwise=replace(unopened, terminal=NOTHING),
        )

    def _json_modes(self, exits: tuple[Rule, ...]) -> list[Mode]:
        if self.json_body is None and not self.bare_json:
            return []
        rules = exits if self.json_body is None else (Rule(self.json_body[1], to=GAP), *exits)
        body = JsonBody(_AFTER_JSON, _AFTER_JSON)
        return [Mode(JSON, JSON, rules, json=body), Mode(_AFTER_JSON, GAP, rules)]

    @property
    def _spacing(self) -> str:
        return f"(?:{self.spacing})?" if self.spacing else ""

    def _value_rules(
        self, followers: list[Terminal], exits: tuple[Rule, ...], stops: Sequence[Terminal]
    ) -> tuple[Rule, ...]:
        close, call_close = self.value_close, _whole(exits[0].terminal)
        doubled = f"(?:{SPACE}(?:{close.pattern})){{0,2}}"
        ahead = [doubled + next_is(*followers), _TOO_MUCH_SPACE]
        if self._unopened_key is not None:
            ahead.append(SPACE + self._unopened_key)

        def unclosed(pattern: str, starts: str) -> Terminal:
            return Terminal("", pattern, close.text[:1] + self.spacing[:1] + starts)

        after_call = next_is(*(rule.terminal for rule in exits[1:]), *stops)
        # The end of a call is only quoted if the value's own closing marker follows it soon.
        soon_closed = _up_to(f"{self.key_open.pattern}|{close.pattern}") + f"(?:{close.pattern})"
        call_ends = f"(?=(?:{call_close.pattern}){after_call})(?!{soon_closed})"
        name_end = "" if self.name_end is None else f"(?:{self.name_end.pattern})"
        name = _up_to("|".join(filter(None, [name_end, self.key_open.pattern, r"[<\n]"])))
        first_key = f"{name}{name_end}{SPACE}(?:{self.key_open.pattern}){self._rest_of_head()}"
        next_key = f"(?:{self._after_value}|{self._opened_key}){self._rest_of_head()}"
        rules = [
            Rule(close.followed_by("|".join(ahead)), to=GAP),
            Rule(
                unclosed(self._lost_closer + call_ends, call_close.starts),
                to=GAP,
                slip=_UNCLOSED_VALUE,
            ),
            Rule(unclosed(next_key, self.key_open.starts + close.starts), Role.NEXT_KEY),
            # If that call is no quotation, this value never ends and the call is aborted.
            Rule(_whole(self.call_open).followed_by(first_key), Role.QUOTED, _QUOTED_CALL),
            Rule(_whole(close), Role.QUOTED),
        ]
        if self.key_open.tokens:
            rules.append(Rule(_whole(self.key_open), Role.QUOTED))
        if (opener := self.value_open or self.key_close).tokens or self.value_open:
            rules.append(Rule(_whole(opener), Role.DOUBLED))
        return tuple(rules)


def _up_to(pattern: str) -> str:
    """A pattern for the text before `pattern`. A lazy one would upset `regex`'s partial matches."""
    return rf"(?:(?!{pattern})[\s\S]){{0,256}}+"


def _ends_attribute(tag_end: Terminal) -> bool:
    return tag_end.text == '">'


def _unquoted(tag_end: Terminal, to: str) -> Rule:
    """After an attribute with no double quotes, ">" ends the tag. In a quoted one it is text."""
    ends_later = _up_to(rf"{tag_end.pattern}|[<\n]") + f"(?:{tag_end.pattern})"
    sign = Terminal("", f"=(?={_UNQUOTED}(?!{ends_later}))", "=")
    return Rule(sign, to=to, is_text=True)


def _stem(terminal: Terminal) -> str:
    """A pattern for a marker without its last character."""
    return re.escape(terminal.text.strip()[:-1])


def _dropped(terminal: Terminal) -> Rule:
    return Rule(_whole(terminal), Role.DOUBLED)


def _whole(terminal: Terminal) -> Terminal:
    return replace(terminal, damaged=None)
