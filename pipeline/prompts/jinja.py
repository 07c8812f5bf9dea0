"""Runs a chat template in a sandbox that behaves as the one in transformers does.

For when there is no tokenizer, it finds what may be control tokens in the template's own text.
"""

import json
import re
from collections.abc import Collection, Iterator
from datetime import datetime
from functools import cache, lru_cache
from itertools import chain
from typing import Any, Final, NoReturn

from unspool.events import RequestError, UsageError
from unspool.extras import needs_extra
from unspool.prompts.own_text import concatenated, own, segments_of
from unspool.prompts.prompt import Prompt
from unspool.requests.chat_request import Json
from unspool.requests.conversation import ROLES

_SYMBOL: Final = r"[^\x00-\x7f\w\s\u2010-\u2027\u3001\u3002]"  # not the punctuation of prose
_SHAPES: Final = (
    r"""<[^<>\s"'={}]{1,80}>""",  # <|im_end|>, </s>
    r"\[/?\w*[A-Z]{2}[\w ]{0,40}\]",  # [INST], [gMASK]
    r"""[\[\]](?=\w*[~!|]|[<>][\[\]])[^\s\[\]"',]{1,40}[\[\]]""",  # ]~b], [|user|]
    rf"{_SYMBOL}[/|]?[A-Za-z_]{{2,40}}\|?{_SYMBOL}",  # ◁think▷
)
_is_a_schema_tag = re.compile(
    "</?(?:name|type|title|description|default|format|enum|items|properties|parameters|required)>"
).fullmatch


def written_tokens(literals: Collection[str], made: Collection[str]) -> frozenset[str]:
    """All that has a control token's shape in a template's `literals`, or in what it `made`."""
    spelled = frozenset[str]().union(*map(_tokens_in, literals))
    built = frozenset[str]().union(*map(_tokens_in, made)) - spelled
    tokens = spelled.union(built, *map(_for_each_role, built))
    if any(text.endswith("</") for text in literals):
        # It names elements after a schema's keys, so every schema would seem to spell these.
        return frozenset(token for token in tokens if not _is_a_schema_tag(token))
    return tokens


@lru_cache(maxsize=4096)
def _tokens_in(text: str) -> frozenset[str]:
    return frozenset(token for shape in _SHAPES for token in re.findall(shape, text))


def _for_each_role(token: str) -> Iterator[str]:
    """A template that built `<|user|>` would build `<|system|>` in another conversation."""
    for case in (str.lower, str.title, str.upper):
        for role in map(case, ROLES):
            if role in token:
                yield from (token.replace(role, case(other)) for other in ROLES)


_EFFORTS: Final = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def run_template(source: str, trusted: Json, untrusted: Json) -> Prompt:
    """Render, and remember which characters of the result the template wrote itself.

    Those, and the strings in `trusted`, are all that can spell a control token.
    """
    template = compile_template(source, traced=True)
    given = {name: own(value) for name, value in trusted.items() if isinstance(value, str)}
    context = template.new_context(_with_own_words(untrusted) | trusted | given)
    try:
        segments = list(segments_of(concatenated(template.root_render_func(context))))
    except Exception as error:  # a template can fail in any way that Python can
        raise RequestError("messages", f"cannot be shown by the chat template: {error}") from error
    # A template may set a variable to a token that this conversation does not use.
    unused = [segments_of(value) for value in context.vars.values() if isinstance(value, str)]
    made = {text for text, is_own in chain(segments, *unused) if is_own}
    named = {trusted[name] for name in given if name.endswith("_token")} - {""}
    tokens = written_tokens(template.literals, made) | named
    return Prompt(segments, by_segment=False, written_tokens=tokens)


def _with_own_words(variables: Json) -> Json:
    """A template may build a token from a role or an effort, as in `'<|' + role + '|>'`."""
    variables = {name: own(v) if v in _EFFORTS else v for name, v in variables.items()}
    if "messages" in variables:
        variables["messages"] = [
            message | {"role": own(message["role"])} if message.get("role") in ROLES else message
            for message in variables["messages"]
        ]
    return variables


@lru_cache(maxsize=64)
def compile_template(source: str, traced: bool = False) -> Any:
    """Untraced, it renders more quickly, and only to text. That is enough for probing it."""
    environment = _environment(traced)
    import jinja2

    try:
        return environment.trace(source) if traced else environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        message = f"the chat template is not valid Jinja: line {error.lineno}: {error.message}"
        raise UsageError(message) from None


@cache
def _environment(traced: bool) -> Any:
    with needs_extra("templates"):
        from jinja2 import TemplateError, ext, nodes, sandbox, utils

        from unspool.prompts.tracing import TracingEnvironment

    class Generation(ext.Extension):
        """`{% generation %}` marks the assistant's text for training, and changes nothing."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            line = next(parser.stream).lineno
            body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
            return nodes.Scope(body, lineno=line)

    class Namespace(utils.Namespace):
        """It stores no name with a leading underscore, since Python may look those up itself."""

        def __setitem__(self, name: str, value: Any) -> None:
            if str(name).startswith("_"):
                raise TemplateError(f"a namespace cannot hold the name {name}")
            super().__setitem__(name, value)

    def namespace(*args: Any, **values: Any) -> Namespace:
        made = Namespace()
        for name, value in dict(*args, **values).items():
            made[name] = value
        return made

    def raise_exception(message: str) -> NoReturn:
        raise TemplateError(message)

    kind = TracingEnvironment if traced else sandbox.ImmutableSandboxedEnvironment
    environment = kind(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = _tojson
    environment.globals |= {"dict": _DictMaker(), "namespace": namespace}
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
    if isinstance(environment, TracingEnvironment):
        environment.follow_filters()
    return environment


class _DictMaker:
    """Stands for `dict`, whose own methods would let a template change what it was given."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *args: Any, **values: Any) -> dict[Any, Any]:
        return dict(*args, **values)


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
