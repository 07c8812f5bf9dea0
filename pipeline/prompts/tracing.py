"""A Jinja sandbox whose output knows which of its characters the template wrote itself.

Every literal becomes a traced string, and every way to make a string from others is followed.
This module imports Jinja, so it is imported on use.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial, wraps
from typing import Any

from jinja2 import Template, nodes, pass_context
from jinja2.filters import make_attrgetter
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from unspool.prompts.own_text import concatenated, follow, own, segments_of, spans_of, with_spans
from unspool.prompts.time_limit import check_time

# No template can spell these names of filters.
_LITERAL, _WRITTEN, _IN_TIME = "own literal", "written together", "in time"
_own_literal = lru_cache(maxsize=4096)(own)


class TracingEnvironment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset("+*%")
    concat = staticmethod(concatenated)

    def trace(self, source: str) -> Template:
        """Compile a template. Its attribute `literals` has all the strings in its source."""
        rewriter = _Rewriter()
        tree = rewriter.visit(self.parse(source)).set_environment(self)
        template = self.from_string(tree)
        vars(template)["literals"] = frozenset(rewriter.literals)
        return template

    def follow_filters(self) -> None:
        """Call this once, when all filters have been added."""
        self.filters = {name: _followed(name, filter) for name, filter in self.filters.items()}
        self.filters["join"] = self._join
        # Asking for the context keeps Jinja from folding these into ordinary constants.
        self.filters[_LITERAL] = pass_context(lambda _, text: _own_literal(text))
        self.filters[_IN_TIME] = pass_context(lambda *_: check_time())
        self.filters[_WRITTEN] = pass_context(lambda _, values: concatenated(map(_written, values)))

    def call(self, context: Context, function: Any, /, *args: Any, **options: Any) -> Any:
        # The sandbox wraps `str.format`.
        method = function if hasattr(function, "__self__") else _unwrapped(function)
        subject = getattr(method, "__self__", None)
        if not isinstance(subject, str) or not self.is_safe_callable(function):
            return super().call(context, function, *args, **options)
        name = method.__name__
        options.pop("_loop_vars", None)
        options.pop("_block_vars", None)
        if name == "join" and len(args) == 1 and not hasattr(subject, "__html__"):
            return _interleaved(subject, args[0])
        return follow(name, partial(self._call_method, name), subject, *args, **options)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        operation = self.binop_table[operator]
        if operator != "+":
            return follow(operator, operation, left, right)
        if not (isinstance(left, str) and isinstance(right, str)):
            return operation(left, right)
        if not (hasattr(left, "__html__") or hasattr(right, "__html__")):
            return concatenated((left, right))
        result = left + right
        return with_spans(
            result, spans_of(concatenated(_escaped(s, result) for s in (left, right)))
        )

    def _call_method(self, name: str, subject: str, /, *args: Any, **options: Any) -> Any:
        return self.getattr(subject, name)(*args, **options)

    def _join(self, value: Iterable[Any], d: Any = "", attribute: Any = None) -> str:
        items = value if attribute is None else map(make_attrgetter(self, attribute), value)
        return _interleaved(_written(d), map(_written, items))


class _Rewriter(NodeTransformer):
    def __init__(self) -> None:
        self.literals = set[str]()

    def visit_Const(self, node: nodes.Const) -> nodes.Expr:
        return self._literal(node.value, node) if isinstance(node.value, str) else node

    def visit_TemplateData(self, node: nodes.TemplateData) -> nodes.Expr:
        return self._literal(node.data, node)

    def visit_Concat(self, node: nodes.Concat | nodes.Output) -> nodes.Expr:
        parts = nodes.List([self.visit(part) for part in node.nodes])
        return _filtered(parts, _WRITTEN, node)

    def visit_Output(self, node: nodes.Output) -> nodes.Output:
        return nodes.Output([self.visit_Concat(node)], lineno=node.lineno)

    def visit_For(self, node: nodes.For | nodes.Macro) -> nodes.Node:
        self.generic_visit(node)
        node.body.insert(0, nodes.ExprStmt(_filtered(nodes.Const(None), _IN_TIME, node)))
        return node.set_lineno(node.lineno)

    def visit_Macro(self, node: nodes.Macro) -> nodes.Node:
        return self.visit_For(node)

    def _literal(self, text: str, node: nodes.Node) -> nodes.Expr:
        self.literals.add(text)
        return _filtered(nodes.Const(text), _LITERAL, node)


def _filtered(value: nodes.Expr, name: str, origin: nodes.Node) -> nodes.Filter:
    node = nodes.Filter(value, name, [], [], None, None)
    node.set_lineno(origin.lineno)
    return node


def _followed(name: str, filter: Callable[..., Any]) -> Callable[..., Any]:
    passed = int(hasattr(filter, "jinja_pass_arg"))  # Jinja gives some filters its context first

    @wraps(filter)
    def followed(*args: Any, **options: Any) -> Any:
        return follow(name, partial(filter, *args[:passed]), *args[passed:], **options)

    return followed


def _unwrapped(function: Any) -> Any:
    return getattr(function, "__wrapped__", None)


def _written(value: Any) -> str:
    """A number is the template's, which may count with it, as in `'<|slot_' ~ n ~ '|>'`."""
    if isinstance(value, str):
        return value
    return own(str(value)) if isinstance(value, int) else follow("str", str, value)


def _interleaved(separator: str, items: Iterable[str]) -> str:
    return concatenated([piece for item in items for piece in (separator, item)][1:])


def _escaped(text: str, markup: Any) -> str:
    """`text`, as it is changed by being added to a result of the filter `safe`."""
    if hasattr(text, "__html__"):
        return text
    parts = ((str.__str__(markup.escape(part)), is_own) for part, is_own in segments_of(text))
    return concatenated(own(part) if is_own else part for part, is_own in parts)
