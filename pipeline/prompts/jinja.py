"""Runs a chat template in a sandbox that behaves as the one in transformers does."""

import json
import re
from datetime import datetime
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NoReturn

from unspool.events import RequestError, UsageError
from unspool.prompts.prompt import OPENERS, Prompt
from unspool.prompts.segments import Segment
from unspool.requests.chat_request import Json
from unspool.runtime.extras import needs_extra


def run_template(source: str, trusted: Json, untrusted: Json) -> Prompt:
    """Render, and remember which characters of the result came from `untrusted`.

    There, each character that can open a marker is swapped for one that nothing else uses, and
    swapped back afterwards. So text that is split across fields cannot join into a token either.
    """
    template = compile_template(source)
    masks = _free_characters(json.dumps([source, trusted, untrusted], default=str))
    hide = dict(zip(OPENERS, masks, strict=True))
    try:
        text: str = template.render(_masked(untrusted, hide) | trusted)
    except Exception as error:  # a template can fail in any way that Python can
        cause = str(error).translate(str.maketrans(masks, OPENERS))
        raise RequestError("messages", f"cannot be shown by the chat template: {cause}") from error
    shown = {}
    for opener, mask in hide.items():
        # `tojson(ensure_ascii=True)` and `repr` write a mask as an escape.
        shown[mask] = shown[_escape(mask)] = opener
    parts = re.split(f"({'|'.join(map(re.escape, shown))})", text)
    segments = (
        Segment(shown[p], False) if i % 2 else Segment(p, True) for i, p in enumerate(parts)
    )
    return Prompt([segment for segment in segments if segment.text], by_segment=False)


def _escape(character: str) -> str:
    return json.dumps(character)[1:-1]


def _free_characters(escaped_text: str) -> str:
    used = set(re.findall(r"\\u([ef][0-9a-f]{3})", escaped_text))
    free = (chr(code) for code in range(0xE000, 0xF900) if f"{code:04x}" not in used)
    masks = "".join(islice(free, len(OPENERS)))
    if len(masks) < len(OPENERS):
        raise RequestError("messages", "must leave a few of the private-use characters unused")
    return masks


def _masked(value: Any, hide: dict[str, str]) -> Any:
    if isinstance(value, str):
        for opener, mask in hide.items():
            value = value.replace(opener, mask)
        return value
    if isinstance(value, dict):
        return {_masked(key, hide): _masked(item, hide) for key, item in value.items()}
    return [_masked(item, hide) for item in value] if isinstance(value, list) else value


@lru_cache(maxsize=32)
def compile_template(source: str) -> Any:
    environment = _environment()
    import jinja2

    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        message = f"the chat template is not valid Jinja: line {error.lineno}: {error.message}"
        raise UsageError(message) from None


@cache
def _environment() -> Any:
    with needs_extra("templates"):
        from jinja2 import TemplateError, ext, nodes, sandbox

    class Generation(ext.Extension):
        """`{% generation %}` marks the assistant's text for training, and changes nothing."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            line = next(parser.stream).lineno
            body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
            return nodes.Scope(body, lineno=line)

    def raise_exception(message: str) -> NoReturn:
        raise TemplateError(message)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = _tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
    return environment


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own sorts keys, and escapes both HTML and all that is not ASCII."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
