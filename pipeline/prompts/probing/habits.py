"""What one template wants. Each habit is found on first use, by trying the choices in turn.

Where no choice works, as for a template that needs variables of its own, the usual one is kept.
"""

import json
import re
from functools import cached_property, lru_cache
from typing import Final, Literal

from unspool.prompts.probing import reasoning_places as places
from unspool.prompts.probing.thinking_controls import ThinkingControls
from unspool.prompts.probing.tool_places import OPTIONAL_FIELDS, TOOL_PLACES, with_tools, without
from unspool.prompts.probing.trials import (
    ANSWER,
    FOLLOW_UP,
    FUNCTION,
    OTHER_RULE,
    QUESTION,
    RESULT,
    RULE,
    THOUGHT,
    VALUE,
    attempt,
    said,
    shows,
    trial_call,
    trial_result,
    trial_tool,
)
from unspool.requests.chat_request import Json

_ASKED: Final = said("user", QUESTION)
_ANSWERED: Final = said("assistant", ANSWER)
_ASKED_AGAIN: Final = said("user", FOLLOW_UP)
_AS_OBJECT: Final = {"key": VALUE}
_AS_TEXT: Final = json.dumps(_AS_OBJECT, separators=(",", " :"))
"""Spaced as no template would write it, so that it is found only where it was copied."""


@lru_cache(maxsize=32)
def habits_of(source: str) -> "Habits":
    return Habits(source)


class Habits:
    def __init__(self, source: str) -> None:
        self._source = source
        self.thinking = ThinkingControls(lambda variables: self._try([_ASKED], **variables))

    def _try(self, messages: list[Json], **variables: object) -> str:
        """Render with one tool on offer."""
        if self.wants_parts:
            messages = places.all_as_parts(messages)
        return attempt(self._source, messages, {"tools": [trial_tool()]} | variables)

    # Plain messages

    @cached_property
    def wants_parts(self) -> bool:
        """Whether content must be a list."""
        as_text, as_list = (
            attempt(self._source, messages, {"tools": [trial_tool()]})
            for messages in ([_ASKED], places.all_as_parts([_ASKED]))
        )
        return QUESTION not in as_text and QUESTION in as_list

    @cached_property
    def shows_a_chat(self) -> bool:
        """If not, a trial that fails says nothing about what the template wants."""
        return shows(self._try([_ASKED, _ANSWERED, _ASKED_AGAIN]), QUESTION, ANSWER, FOLLOW_UP)

    @cached_property
    def roles_alternate(self) -> bool:
        return not shows(self._try([_ASKED, _ASKED_AGAIN]), QUESTION, FOLLOW_UP)

    @cached_property
    def system_role(self) -> str | None:
        """None if instructions can only be part of a user's message."""
        roles = "system", "developer"
        return next((r for r in roles if RULE in self._try([said(r, RULE), _ASKED])), None)

    @cached_property
    def system_needs_user_last(self) -> bool:
        """Whether instructions are shown only in a user's message that ends the conversation."""
        text = self._try([said(self.system_role or "system", RULE), _ASKED, _ANSWERED])
        return QUESTION in text and RULE not in text

    @cached_property
    def many_systems(self) -> bool:
        """Whether a second system message is shown, wherever it stands."""
        first, second = (said(self.system_role or "system", rule) for rule in (RULE, OTHER_RULE))
        conversations = (
            [first, second, _ASKED],
            [first, _ASKED, _ANSWERED, second, _ASKED_AGAIN],
            [first, _ASKED, second],
        )
        return all(shows(self._try(c), RULE, OTHER_RULE, QUESTION) for c in conversations)

    # Tools

    @cached_property
    def no_tools(self) -> Json:
        """The variables for a request that has none."""
        choices: list[Json] = [{"tools": None}, {}, {"tools": []}]
        messages = places.all_as_parts([_ASKED]) if self.wants_parts else [_ASKED]
        return next((c for c in choices if attempt(self._source, messages, c)), choices[0])

    def _offering(self, tool: Json, place: str) -> str:
        messages, variables = with_tools([_ASKED], [tool], place)
        return self._try(messages, **variables)

    @cached_property
    def tools_place(self) -> str:
        working = (p for p in TOOL_PLACES if FUNCTION in self._offering(trial_tool(), p))
        return next(working, "system text")

    @cached_property
    def needed_tool_fields(self) -> list[str]:
        return [
            field
            for field in OPTIONAL_FIELDS
            if not self._offering(without(trial_tool(), field), self.tools_place)
        ]

    # Calls and results

    def _calling(self, *ids: str) -> Json:
        arguments = _AS_OBJECT if self.takes_objects else _AS_TEXT
        calls = [trial_call(arguments, id) for id in ids] or [trial_call(arguments)]
        return said("assistant", "", tool_calls=calls)

    def _with_arguments(self, arguments: str | Json) -> str:
        calling = said("assistant", "", tool_calls=[trial_call(arguments)])
        return self._try([_ASKED, calling, trial_result()]) or self._try([_ASKED, calling])

    @cached_property
    def takes_text(self) -> bool:
        """Whether arguments that are text are copied, and not encoded a second time."""
        return _AS_TEXT in self._with_arguments(_AS_TEXT)

    @cached_property
    def takes_objects(self) -> bool:
        """A template that only prints them would write Python where JSON is meant."""
        text = self._with_arguments(_AS_OBJECT)
        return VALUE in text and not (self.takes_text and repr(_AS_OBJECT) in text)

    @property
    def shows_calls(self) -> bool:
        return self.takes_objects or self.takes_text

    @cached_property
    def shows_results(self) -> bool:
        calling = self._calling() if self.shows_calls else _ANSWERED
        return RESULT in self._try([_ASKED, calling, trial_result()])

    @cached_property
    def one_call_a_message(self) -> bool:
        ids = "zqCall001", "zqCall002"
        text = self._try([_ASKED, self._calling(*ids), *map(trial_result, ids)])
        return self.shows_results and min(text.count(VALUE), text.count(RESULT)) < 2

    @cached_property
    def short_ids(self) -> bool:
        id = "call_zq-0123456789"
        return self.shows_results and not self._try([_ASKED, self._calling(id), trial_result(id)])

    @cached_property
    def results_need_names(self) -> bool:
        """Whether the template fails without the tool's name, or leaves a gap for it."""
        named = trial_result() | {"name": "zqName"}
        unnamed = {key: value for key, value in named.items() if key != "name"}
        full, bare = (self._try([_ASKED, self._calling(), result]) for result in (named, unnamed))
        return full != bare and bare in ("", full.replace("zqName", ""))

    @cached_property
    def preamble_place(self) -> Literal["beside", "reasoning", "before", "result"]:
        """Where the text that came with a call is shown."""
        place = self.reasoning_beside_calls
        speaking = places.with_reasoning(self._calling() | {"content": ANSWER}, THOUGHT, place)
        if shows(self._try([_ASKED, speaking, trial_result()]), ANSWER, VALUE):
            return "beside"
        if place in places.FIELDS:
            return "reasoning"
        apart = [_ASKED, _ANSWERED, self._calling(), trial_result(), said("assistant", "Done.")]
        return "before" if shows(self._try([*apart, _ASKED_AGAIN]), ANSWER, VALUE) else "result"

    # Reasoning

    @cached_property
    def reasoning_beside_calls(self) -> str | None:
        return self._reasoning_place(self._calling(), VALUE) if self.shows_calls else None

    @cached_property
    def reasoning_beside_text(self) -> str | None:
        return self._reasoning_place(_ANSWERED, ANSWER)

    def _reasoning_place(self, message: Json, kept: str) -> str | None:
        thinking = self.thinking.variables(True, None) | {"add_generation_prompt": False}
        for place in (*places.FIELDS, *places.IN_CONTENT, places.INLINE):
            text = self._try([_ASKED, places.with_reasoning(message, THOUGHT, place)], **thinking)
            is_dumped = place in places.IN_CONTENT and re.search(f"['\"]{THOUGHT}", text)
            if shows(text, THOUGHT, kept) and not is_dumped:
                return place if place != places.INLINE or self._knows_think_tags else None
        return None

    @cached_property
    def _knows_think_tags(self) -> bool:
        """Any template copies tags in content. One that knows them writes or strips them."""
        prompts = (self.thinking.render(self.thinking.variables(on, None)) for on in (True, False))
        old = places.with_reasoning(_ANSWERED, THOUGHT, places.INLINE)
        strips = THOUGHT not in self._try([_ASKED, old, _ASKED_AGAIN])
        return strips or any(places.THINK_TAGS[0] in prompt for prompt in prompts)
