"""What one template wants: of plain messages and tools, and of calls, results and reasoning.

Each habit is found on first use, by trying the choices in turn. Where none works, as for a
template that needs variables of its own, the usual one is kept.
"""

import json
import re
from functools import cache, cached_property, lru_cache
from typing import Final, Literal

from unspool.prompts.probing import places
from unspool.prompts.probing.places import OPTIONAL_FIELDS, TOOL_PLACES, with_tools, without
from unspool.prompts.probing.thinking_controls import ThinkingControls
from unspool.prompts.probing.trials import (
    ANSWER,
    ANSWERED,
    ASKED,
    ASKED_AGAIN,
    CALL_ID,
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
    shows_in_order,
    trial_call,
    trial_result,
    trial_tool,
)
from unspool.requests.chat_request import Json

_AS_OBJECT: Final = {"key": VALUE}
_AS_TEXT: Final = json.dumps(_AS_OBJECT, separators=(",", " :"))
"""Spaced as no template would write it, so that it is found only where it was copied."""


class Habits:
    def __init__(self, source: str) -> None:
        self._source = source
        self.thinking = ThinkingControls(lambda variables: self._try([ASKED], **variables))
        self.late_system_role = cache(self._late_system_role)
        self.needs_user_first = cache(self._needs_user_first)

    def _try(self, messages: list[Json], **variables: object) -> str:
        """Render with one tool on offer."""
        if self.wants_parts:
            messages = places.all_as_parts(messages)
        return attempt(self._source, messages, {"tools": [trial_tool()]} | variables)

    @cached_property
    def wants_parts(self) -> bool:
        """Whether content must be a list."""
        as_text, as_list = (
            attempt(self._source, messages, {"tools": [trial_tool()]})
            for messages in ([ASKED], places.all_as_parts([ASKED]))
        )
        return QUESTION not in as_text and QUESTION in as_list

    @cached_property
    def shows_a_chat(self) -> bool:
        """If not, a trial that fails says nothing about what the template wants."""
        return shows(self._try([ASKED, ANSWERED, ASKED_AGAIN]), QUESTION, ANSWER, FOLLOW_UP)

    @cached_property
    def roles_alternate(self) -> bool:
        return not shows(self._try([ASKED, ASKED_AGAIN]), QUESTION, FOLLOW_UP)

    @cached_property
    def system_role(self) -> str | None:
        """None if instructions can only be part of a user's message."""
        roles = "system", "developer"
        return next((r for r in roles if RULE in self._try([said(r, RULE), ASKED])), None)

    @cached_property
    def system_needs_user_last(self) -> bool:
        """Whether instructions are shown only in a user's message that ends the conversation."""
        text = self._try([said(self.system_role or "system", RULE), ASKED, ANSWERED])
        return QUESTION in text and RULE not in text

    @cached_property
    def many_systems(self) -> bool:
        """Whether a later system message is shown where it stands, wherever that is."""
        first, second = (said(self.system_role or "system", rule) for rule in (RULE, OTHER_RULE))
        conversations = (
            [first, second, ASKED],
            [first, ASKED, ANSWERED, second, ASKED_AGAIN],
            [first, ASKED, second],
        )
        return all(shows_in_order(self._try(c), c) for c in conversations)

    def _opening(self, has_system: bool) -> list[Json]:
        return [said(self.system_role, RULE)] if has_system and self.system_role else []

    def _late_system_role(self, has_system: bool, after: str) -> str | None:
        """The role in which a late system message changes nothing before it.

        None if it must join the message that it follows, whose role is `after`.
        """
        if after == "system":
            return "system" if self.many_systems else None
        steps, last = ([ANSWERED], ANSWER) if after == "assistant" else ([], QUESTION)
        if after == "tool":
            calling = self._calling() if self.shows_calls else ANSWERED
            steps = [places.with_reasoning(calling, THOUGHT, self.reasoning_beside_calls)]
            steps, last = [*steps, self._result()], RESULT
        options = self.thinking.variables(True, None) | {"add_generation_prompt": False}
        earlier = [*self._opening(has_system), ASKED, *steps]
        before = self._try(earlier, **options)

        def keeps(role: str, start: str) -> bool:
            text = self._try([*earlier, said(role, OTHER_RULE)], **options)
            return text.startswith(start) and OTHER_RULE in text[len(start) :]

        if self.many_systems and keeps(self.system_role or "system", before.partition(last)[0]):
            return "system"
        # A user's message ends the turn, and many templates then drop the turn's reasoning.
        ends_reasoning = after == "tool" and self.reasoning_beside_calls == places.INLINE
        is_safe = keeps("user", before) and not ends_reasoning
        return "user" if is_safe or after == "assistant" else None

    def _needs_user_first(self, has_system: bool, has_steps: bool, has_later_user: bool) -> bool:
        """Whether such a conversation loses something if no user's message begins it."""
        opening, end = self._opening(has_system), [ASKED_AGAIN] * has_later_user
        loop = [self._calling(), self._result()] if self.shows_calls else []
        for steps in ([ANSWERED], loop) if has_steps else ([],):
            whole, cut = (self._try([*opening, *first, *steps, *end]) for first in ([ASKED], []))
            if any(word in whole and word not in cut for word in (RULE, FUNCTION, VALUE, ANSWER)):
                return True
        # Some templates take the first message for the user's, whatever its role.
        as_said, as_user = (self._try([*opening, said(r, ANSWER)]) for r in ("assistant", "user"))
        return has_steps and as_said == as_user

    @cached_property
    def no_tools(self) -> Json:
        """The variables for a request that has none."""
        choices: list[Json] = [{"tools": None}, {}, {"tools": []}]
        messages = places.all_as_parts([ASKED]) if self.wants_parts else [ASKED]
        return next((c for c in choices if attempt(self._source, messages, c)), choices[0])

    def offering(self, tool: Json, place: str) -> str:
        messages, variables = with_tools([ASKED], [tool], place)
        return self._try(messages, **variables)

    @cached_property
    def tools_place(self) -> str:
        working = (p for p in TOOL_PLACES if FUNCTION in self.offering(trial_tool(), p))
        return next(working, "system text")

    @cached_property
    def needed_tool_fields(self) -> list[str]:
        return [
            field
            for field in OPTIONAL_FIELDS
            if not self.offering(without(trial_tool(), field), self.tools_place)
        ]

    def _calling(self, *ids: str) -> Json:
        arguments = _AS_OBJECT if self.takes_objects else _AS_TEXT
        calls = [trial_call(arguments, id) for id in ids] or [trial_call(arguments)]
        return said("assistant", self.no_text, tool_calls=calls)

    def _with_arguments(self, arguments: str | Json, content: object) -> str:
        calling = said("assistant", content, tool_calls=[trial_call(arguments)])
        return self._try([ASKED, calling, trial_result()]) or self._try([ASKED, calling])

    @cached_property
    def no_text(self) -> object:
        """The content of a message that has only calls."""
        for content in ("", None, [{"type": "text", "text": ""}]):
            if any(VALUE in self._with_arguments(a, content) for a in (_AS_OBJECT, _AS_TEXT)):
                return content
        return ""

    @cached_property
    def takes_text(self) -> bool:
        """Whether arguments that are text are copied, and not encoded a second time."""
        return _AS_TEXT in self._with_arguments(_AS_TEXT, self.no_text)

    @cached_property
    def takes_objects(self) -> bool:
        """A template that only prints them would write Python where JSON is meant."""
        text = self._with_arguments(_AS_OBJECT, self.no_text)
        return VALUE in text and not (self.takes_text and repr(_AS_OBJECT) in text)

    @property
    def shows_calls(self) -> bool:
        return self.takes_objects or self.takes_text

    def _after_a_call(self, *messages: Json) -> str:
        return self._try([ASKED, self._calling() if self.shows_calls else ANSWERED, *messages])

    def with_message(self, message: Json) -> str:
        """The prompt for this one message; nothing if the template fails."""
        return self._try([message])

    def with_result(self, content: list[Json]) -> str:
        """The prompt for a call and a result with this content; nothing if the template fails."""
        return self._after_a_call(trial_result() | {"content": content})

    def _result(self, id: str = CALL_ID) -> Json:
        result = trial_result(id)
        return places.all_as_parts([result])[0] if self.results_as_parts else result

    @cached_property
    def results_as_parts(self) -> bool:
        as_text, as_list = [trial_result()], places.all_as_parts([trial_result()])
        return RESULT not in self._after_a_call(*as_text) and RESULT in self._after_a_call(*as_list)

    @cached_property
    def shows_results(self) -> bool:
        return RESULT in self._after_a_call(self._result())

    @cached_property
    def shows_lone_results(self) -> bool:
        """Whether a result is shown even if no call comes before it, and so it has no name."""
        lone = {key: value for key, value in self._result("call_zq-cut").items() if key != "name"}
        return RESULT in self._try([ASKED, lone])

    @cached_property
    def unique_ids(self) -> bool:
        """Whether a result is lost if an earlier one had its id."""
        text = self._after_a_call(self._result(), self._calling(), self._result())
        return self.shows_results and text.count(RESULT) < 2

    @cached_property
    def user_may_follow_result(self) -> bool:
        return FOLLOW_UP in self._after_a_call(self._result(), ASKED_AGAIN)

    @cached_property
    def one_call_a_message(self) -> bool:
        ids = "zqCall001", "zqCall002"
        text = self._try([ASKED, self._calling(*ids), *map(self._result, ids)])
        return self.shows_results and min(text.count(VALUE), text.count(RESULT)) < 2

    @cached_property
    def short_ids(self) -> bool:
        """Whether the template refuses an ordinary id, as Mistral's do any but nine characters."""
        id = "call_zq-0123456789"
        return self.shows_results and not self._try([ASKED, self._calling(id), self._result(id)])

    @cached_property
    def results_need_names(self) -> bool:
        """Whether the template fails without the tool's name, or leaves a gap for it."""
        named = self._result() | {"name": "zqName"}
        unnamed = {key: value for key, value in named.items() if key != "name"}
        full, bare = (self._after_a_call(result) for result in (named, unnamed))
        return full != bare and bare in ("", full.replace("zqName", ""))

    @cached_property
    def preamble_place(self) -> Literal["beside", "reasoning", "before", "result"]:
        """Where the text that came with a call is shown."""
        place = self.reasoning_beside_calls
        speaking = places.with_reasoning(self._calling() | {"content": ANSWER}, THOUGHT, place)
        if shows(self._try([ASKED, speaking, self._result()]), ANSWER, VALUE):
            return "beside"
        if place in places.FIELDS:
            return "reasoning"
        apart = [ASKED, ANSWERED, self._calling(), self._result(), said("assistant", "Done.")]
        return "before" if shows(self._try([*apart, ASKED_AGAIN]), ANSWER, VALUE) else "result"

    @cached_property
    def hides_later_preambles(self) -> bool:
        speaking = self._calling("zqCall002") | {"content": ANSWER}
        text = self._after_a_call(self._result(), speaking, self._result("zqCall002"))
        return bool(text) and ANSWER not in text

    @cached_property
    def keeps_old_reasoning(self) -> bool:
        """Whether the reasoning beside a call is still shown when its turn is over."""
        calling = places.with_reasoning(self._calling(), THOUGHT, self.reasoning_beside_calls)
        return THOUGHT in self._try([ASKED, calling, self._result(), ANSWERED, ASKED_AGAIN])

    @cached_property
    def reasoning_beside_calls(self) -> str | None:
        return self._own_place(self._calling(), VALUE) or self._inline

    @cached_property
    def reasoning_beside_text(self) -> str | None:
        return self._own_place(ANSWERED, ANSWER) or self._inline

    def _with_reasoning(self, message: Json, place: str) -> str:
        thinking = self.thinking.variables(True, None) | {"add_generation_prompt": False}
        return self._try([ASKED, places.with_reasoning(message, THOUGHT, place)], **thinking)

    def _own_place(self, message: Json, kept: str) -> str | None:
        for place in (*places.FIELDS, *places.IN_CONTENT):
            text = self._with_reasoning(message, place)
            is_dumped = place in places.IN_CONTENT and re.search(f"['\"]{THOUGHT}", text)
            if shows(text, THOUGHT, kept) and not is_dumped:
                return place
        return None

    @cached_property
    def _inline(self) -> str | None:
        """Any template copies tags in content. One that wants them writes or strips them too."""
        opener = places.THINK_TAGS[0]
        turn = self._with_reasoning(ANSWERED, places.INLINE).partition(QUESTION)[2]
        if THOUGHT not in turn or turn.partition(THOUGHT)[0].count(opener) != 1:
            return None
        prompts = (self.thinking.render(self.thinking.variables(on, None)) for on in (True, False))
        old = places.with_reasoning(ANSWERED, THOUGHT, places.INLINE)
        strips = THOUGHT not in self._try([ASKED, old, ASKED_AGAIN])
        return places.INLINE if strips or any(opener in prompt for prompt in prompts) else None


@lru_cache(maxsize=32)
def habits_of(source: str) -> Habits:
    return Habits(source)
