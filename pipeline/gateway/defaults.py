"""What the operator chose for requests that do not say."""

from collections.abc import Mapping
from typing import Any

from unspool.events import RequestError, UsageError
from unspool.prompts.probing.thinking_controls import RANKS
from unspool.requests.chat_body import read_thinking
from unspool.requests.chat_request import Json
from unspool.requests.fields import expect, plain_copy

_ON_THINKING: tuple[str, ...] = (
    "thinking",
    "enable_thinking",
    "thinking_effort",
    "reasoning_effort",
)
_OPTIONS = "chat_template_kwargs"


class Defaults:
    def __init__(self, effort: str | None, template_options: Mapping[str, Any] | None) -> None:
        if effort is not None and effort not in (words := dict.fromkeys(["none", *RANKS])):
            raise UsageError(f"effort must be one of {', '.join(words)}, not {effort!r}")
        try:
            options = expect(
                plain_copy(template_options, "template_options"), dict, "template_options", {}
            )
            self._options: Json = options | ({"reasoning_effort": effort} if effort else {})
            read_thinking(self._options, {})
        except RequestError as error:
            raise UsageError(str(error)) from None

    def filled_in(self, chat: Json) -> Json:
        """The request wins, in whichever field it speaks of thinking."""
        if not self._options:
            return chat
        own = expect(chat.get(_OPTIONS), dict, _OPTIONS, {})
        thinking, effort = read_thinking(own, chat)
        options = self._options
        if effort is not None or thinking is False:
            overruled = _ON_THINKING
        elif thinking:
            overruled = tuple(name for name in _ON_THINKING if options.get(name) in (False, "none"))
        else:
            overruled = ()
        kept = {name: value for name, value in options.items() if name not in overruled}
        return chat | {_OPTIONS: kept | own}
