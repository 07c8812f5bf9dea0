"""What one template wants of plain messages and of tools.

Each habit is found on first use, by trying the choices in turn. Where none works, as for a
template that needs variables of its own, the usual one is kept.
"""

from functools import cached_property

from unspool.prompts.probing import places
from unspool.prompts.probing.places import OPTIONAL_FIELDS, TOOL_PLACES, with_tools, without
from unspool.prompts.probing.thinking_controls import ThinkingControls
from unspool.prompts.probing.trials import (
    ANSWER,
    ANSWERED,
    ASKED,
    ASKED_AGAIN,
    FOLLOW_UP,
    FUNCTION,
    OTHER_RULE,
    QUESTION,
    RULE,
    attempt,
    said,
    shows,
    trial_tool,
)
from unspool.requests.chat_request import Json


class ChatHabits:
    def __init__(self, source: str) -> None:
        self._source = source
        self.thinking = ThinkingControls(lambda variables: self._try([ASKED], **variables))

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
        """Whether a second system message is shown, wherever it stands."""
        first, second = (said(self.system_role or "system", rule) for rule in (RULE, OTHER_RULE))
        conversations = (
            [first, second, ASKED],
            [first, ASKED, ANSWERED, second, ASKED_AGAIN],
            [first, ASKED, second],
        )
        return all(shows(self._try(c), RULE, OTHER_RULE, QUESTION) for c in conversations)

    @cached_property
    def no_tools(self) -> Json:
        """The variables for a request that has none."""
        choices: list[Json] = [{"tools": None}, {}, {"tools": []}]
        messages = places.all_as_parts([ASKED]) if self.wants_parts else [ASKED]
        return next((c for c in choices if attempt(self._source, messages, c)), choices[0])

    def _offering(self, tool: Json, place: str) -> str:
        messages, variables = with_tools([ASKED], [tool], place)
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
