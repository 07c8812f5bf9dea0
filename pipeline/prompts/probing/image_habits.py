"""Whether a template shows images, and what it writes for one."""

import re
from functools import lru_cache
from os.path import commonprefix
from typing import Final, NamedTuple

from unspool.prompts.probing.habits import Habits
from unspool.prompts.probing.trials import FOLLOW_UP, QUESTION, RESULT, said
from unspool.requests.chat_request import Json

_URL: Final = "zqUrl"
_SHAPES: Final[tuple[Json, ...]] = (
    {"type": "image"},
    {"type": "image_url", "image_url": {"url": _URL}},
)
_AFTER_A_TOKEN: Final = re.compile(r"(?<=[>\s])")
_DUMPED: Final = re.compile(rf"""{_URL}|["']image(_url)?["']""")
"""A template that does not know a part may print its JSON."""


class ImageHabits(NamedTuple):
    part: Json
    """The content part that the template takes for an image."""
    placeholder: str
    in_results: bool
    """Whether it shows one in a tool's result, as well as in a user's message."""


@lru_cache(maxsize=32)
def image_habits_of(habits: Habits) -> ImageHabits | None:
    """None if the template shows no images."""
    for part in _SHAPES:
        none, one, two = (_between_texts(habits, *[part] * count) for count in range(3))
        placeholder = _added(none, one)
        if two.count(placeholder) != 2:  # the template also closes and reopens the text
            placeholder = _repeated(one, two)
        if not placeholder or two.count(placeholder) != 2 or _DUMPED.search(placeholder):
            continue
        text = habits.with_result([_text(RESULT), part])
        in_results = RESULT in text and placeholder in text and not _DUMPED.search(text)
        # Where results are not shown at all, they become a user's messages.
        return ImageHabits(part, placeholder, in_results or not habits.shows_results)
    return None


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _between_texts(habits: Habits, *parts: Json) -> str:
    """The prompt for `parts` between two texts; nothing if either text is lost."""
    text = habits.with_message(said("user", [_text(QUESTION), *parts, _text(FOLLOW_UP)]))
    if QUESTION not in text or FOLLOW_UP not in text:
        return ""
    return text.replace(QUESTION, f" {QUESTION} ").replace(FOLLOW_UP, f" {FOLLOW_UP} ")


def _repeated(one: str, two: str) -> str:
    """What a second image adds to the prompt with one."""
    old, new = (_AFTER_A_TOKEN.split(text) for text in (one, two))
    start = len(commonprefix([old, new]))  # noqa: RUF071
    return "".join(new[start : start + len(new) - len(old)]).strip()


def _added(without: str, with_image: str) -> str:
    """What the second prompt has more, in whole tokens."""
    if not without or not with_image:
        return ""
    old, new = (_AFTER_A_TOKEN.split(text) for text in (without, with_image))
    start = len(commonprefix([old, new]))  # noqa: RUF071
    end = len(commonprefix([old[::-1], new[::-1]]))  # noqa: RUF071
    return "".join(new[start : len(new) - end]).strip()
