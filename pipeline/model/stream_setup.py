"""Everything that decides how one request's output is parsed, as one value.

pipeline_for's arguments ─┐            ┌─► the stock stages
a request's rules ────────┼─► Setup ───┤
a recording's header ─────┘            └─► a recording's header
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, get_args

import msgspec
from msgspec.structs import replace

from unspool.events import UsageError
from unspool.formats.parts.format import Start
from unspool.formats.parts.sides import Opening
from unspool.model.loading import Model
from unspool.requests.chat_request import OutputRules, Tool, ToolChoice
from unspool.requests.tools import copy_tools, read_choice
from unspool.stages.calls.outbox import CallMode
from unspool.stages.ids import random_id
from unspool.stages.limits import DEFAULT_LIMITS, Limits

CALL_MODES = get_args(CallMode)


class Setup(msgspec.Struct, frozen=True):
    model: Model
    opening: Opening
    """What the prompt left open."""
    tools: tuple[Tool, ...] | None = None
    """None if they are not known, so that any name may do."""
    tool_choice: ToolChoice = ToolChoice("auto")
    calls: CallMode = "incremental"
    constrained: bool = False
    limits: Limits = DEFAULT_LIMITS
    new_id: Callable[[], str] = random_id
    validate: bool = False
    """Calls are checked against their tools' schemas."""
    validate_strict: bool = False
    """Only those of strict tools are, in place of a grammar."""
    taken_ids: frozenset[str] = frozenset()
    """The ids of the calls in the conversation so far."""
    opening_is_assumed: bool = False
    """Nothing has shown `opening`: it is the model's default."""
    keeps_given_calls: bool = False
    """A call that a hosted provider parsed itself stands, whatever tool it names."""
    answer_tags: frozenset[str] = frozenset()
    """Tags that a provider may put around reasoning, but that here belong to the answer."""

    def __post_init__(self) -> None:
        if self.calls not in CALL_MODES:
            raise UsageError(f"calls must be one of {', '.join(CALL_MODES)}, not {self.calls!r}")
        if not isinstance(self.limits, Limits):
            raise UsageError(f"limits must be an unspool.Limits, not {type(self.limits).__name__}")

    def under(self, rules: OutputRules) -> Self:
        """A copy that knows a request's tools, and withholds the calls that it forbids."""
        limits = replace(self.limits, calls=1) if rules.at_most_one_call else self.limits
        return replace(self, tools=rules.all_tools, tool_choice=rules.tool_choice, limits=limits)


def read_setup(
    model: Model,
    *,
    tools: Sequence[Mapping[str, Any]] | None = None,
    tool_choice: str | dict[str, Any] | None = "auto",
    thinking: bool | None = None,
    prompt: str | Sequence[int] | None = None,
    calls: CallMode = "incremental",
    constrained: bool = False,
    new_id: Callable[[], str] = random_id,
    limits: Limits = DEFAULT_LIMITS,
    validate: bool = False,
) -> Setup:
    """From the arguments of `pipeline_for`, which describes them."""
    if thinking not in (None, True, False):
        raise UsageError(f"thinking must be True, False or None, not {thinking!r}")
    if prompt is None:
        opening = model.format.start.opening(None if thinking is None else bool(thinking))
    else:
        model, opening = model.read_prompt(prompt)
    declared = None if tools is None else copy_tools(tools)
    choice = read_choice(tool_choice or None)
    setup = Setup(model, opening, declared, choice, calls, constrained, limits, new_id, validate)
    is_known = thinking is not None or prompt is not None or model.format.start is Start.REASONING
    return replace(setup, opening_is_assumed=not is_known)
