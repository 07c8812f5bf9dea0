"""Finds whether and how a chat template shows images, gives it them, and finds their places."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from os.path import commonprefix
from typing import Final, NamedTuple

from unspool.events import RequestError
from unspool.prompts.probing.habits import Habits
from unspool.prompts.probing.trials import FOLLOW_UP, QUESTION, RESULT, said
from unspool.prompts.prompt import AnySegment, ImageSegment, Prompt, Segment
from unspool.requests.chat_request import ChatMessage, ContentPart, ImagePart, Json, TextPart
from unspool.requests.conversation import images_of, read_conversation, with_content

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


class TemplateImages:
    """The images of one request. Its three methods are called in the order of their definition."""

    def __init__(self, habits: ImageHabits, declared: Collection[str]) -> None:
        """`declared` are the kinds of part that the format says its template takes as they are."""
        self._habits, self._declared = habits, declared
        self._images: dict[int, ImagePart] = {}  # by the identity of their JSON
        self._in_order: list[ImagePart] = []

    def placed(self, conversation: Sequence[ChatMessage]) -> Sequence[ChatMessage]:
        """The conversation, with each image in a message where the template shows one."""
        self._images = {id(image.given): image for image in images_of(conversation)}
        return conversation if self._habits.in_results else list(_out_of_results(conversation))

    def reshaped(self, messages: list[Json]) -> list[Json]:
        """The fitted messages, with each image as the part that the template knows."""
        return [
            message | {"content": list(map(self._reshaped, message["content"]))}
            if isinstance(message.get("content"), list)
            else message
            for message in messages
        ]

    def marked(self, prompt: Prompt) -> Prompt:
        """`prompt`, with an `ImageSegment` for each placeholder that the template itself wrote."""
        placeholder = self._habits.placeholder
        written = sum(s.text.count(placeholder) for s in _own(prompt.segments))
        if not written == len(self._in_order) == len(self._images):
            for image in self._images.values():
                if image.type not in self._declared:
                    problem = f"cannot be shown: the chat template writes {written} placeholders"
                    raise RequestError(image.field, f"{problem} for {len(self._images)} images")
            return prompt
        segments, images = list[AnySegment](), iter(self._in_order)
        for segment in prompt.segments:
            if not (isinstance(segment, Segment) and segment.is_control):
                segments.append(segment)
                continue
            for i, text in enumerate(segment.text.split(placeholder)):
                if i:
                    segments.append(ImageSegment(next(images), placeholder))
                if text:
                    segments.append(Segment(text, True))
        return replace(prompt, segments=segments)

    def _reshaped(self, part: Json) -> Json:
        if (image := self._images.get(id(part))) is None:
            return part
        self._in_order.append(image)
        return part if image.type in self._declared else self._habits.part


def _own(segments: Sequence[AnySegment]) -> Iterator[Segment]:
    return (s for s in segments if isinstance(s, Segment) and s.is_control)


def _out_of_results(conversation: Sequence[ChatMessage]) -> Iterator[ChatMessage]:
    """The images of each run of tool results move to a user's message that follows it."""
    [user] = read_conversation([{"role": "user"}])
    for role, run in groupby(conversation, lambda message: message.role):
        moved: list[ContentPart] = []
        for message in run:
            parts = list(message.content)
            for i, part in enumerate(parts):
                if role == "tool" and isinstance(part, ImagePart):
                    name = f"Image {len(moved) // 2 + 1}"
                    parts[i] = TextPart(f"[{name} follows the results.]")
                    moved += TextPart(f"{name} of the results:"), part
            yield with_content(message, parts) if moved else message
        if moved:
            yield with_content(user, moved)
