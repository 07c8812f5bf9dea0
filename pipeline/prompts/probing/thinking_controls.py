"""The variables by which a template is told whether to think, and how hard."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Final

from unspool.requests.chat_request import Json

_SWITCHES: Final[tuple[tuple[Json, Json], ...]] = (
    ({"enable_thinking": True, "thinking": True}, {"enable_thinking": False, "thinking": False}),
    ({"reasoning": True}, {"reasoning": False}),
    ({"thinking_mode": "enabled"}, {"thinking_mode": "disabled"}),
    ({"thinking_mode": "thinking"}, {"thinking_mode": "chat"}),
    ({"thinking_mode": "on"}, {"thinking_mode": "off"}),
    ({"thinking_budget": -1}, {"thinking_budget": 0}),
)
_EFFORT_VARIABLES: Final = ("reasoning_effort", "thinking_effort", "reasoning_strength")
RANKS: Final = {
    **{"none": 0, "no_think": 0, "minimal": 1, "low": 2},
    **{"medium": 3, "high": 4, "xhigh": 5, "max": 6},
}
_USUAL_WORDS: Final = ("low", "medium", "high")
_NO_WORD: Final = "zqeffort"


def nearest_effort(word: str, known: Collection[str]) -> str:
    """Of two that are as near, the higher. A word of no known rank is left to the template."""
    if word in known or word not in RANKS or not known:
        return word
    return min(known, key=lambda other: (abs(RANKS[other] - RANKS[word]), -RANKS[other]))


@dataclass
class ThinkingControls:
    render: Callable[[Json], str]
    """A prompt for one question, with these variables; empty if the template fails."""

    def variables(self, thinking: bool | None, effort: str | None) -> Json:
        """What says this to the template. Where effort is the only switch, it outranks."""
        variables: Json = {}
        if thinking is not None and self._switch is not None:
            variables |= self._switch[0 if thinking else 1]
        elif thinking is not None and effort is None and self._effort_variable is not None:
            effort = self._effort_for_on if thinking else "none"
        if effort is not None and self._effort_variable is not None:
            word = nearest_effort(effort, self._words)
            variables |= {"reasoning_effort": word, self._effort_variable: word}
        return variables

    @cached_property
    def _switch(self) -> tuple[Json, Json] | None:
        """The variables that turn thinking on, and those that turn it off."""
        for on, off in _SWITCHES:
            texts = {self.render(on), self.render(off)}
            if len(texts) == 2 and all(texts):
                return on, off
        return None

    def _with_effort(self, variable: str, word: str) -> str:
        return self.render((self._switch[0] if self._switch else {}) | {variable: word})

    @cached_property
    def _effort_variable(self) -> str | None:
        for variable in _EFFORT_VARIABLES:
            if len({self._with_effort(variable, word) for word in (*RANKS, _NO_WORD)}) > 1:
                return variable
        return None

    @cached_property
    def _words(self) -> list[str]:
        """A template that takes any word is held to the usual ones and those that it acts on."""
        assert self._effort_variable is not None
        texts = {word: self._with_effort(self._effort_variable, word) for word in RANKS}
        unknown = self._with_effort(self._effort_variable, _NO_WORD)
        if not unknown:
            return [word for word, text in texts.items() if text]
        return [
            word
            for word, text in texts.items()
            if word in _USUAL_WORDS or text not in ("", unknown.replace(_NO_WORD, word))
        ]

    @cached_property
    def _effort_for_on(self) -> str | None:
        """None if the template thinks unless it is told not to."""
        return "high" if self.render({}) == self.render(self.variables(False, None)) else None
