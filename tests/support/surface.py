"""Describes all that users may rely on: names, signatures, tags, formats, flags and routes.

At a release, `python -m support.surface` (from `tests/`) prints the file to keep in
`data/released/`.
"""

import argparse
import dataclasses
import enum
import importlib
import inspect
import json
from importlib.metadata import distribution
from unittest import mock

import unspool
from unspool.cli import main
from unspool.gateway import create_app
from unspool.recordings import Recording

PACKAGES = ["engines", "events", "formats", "gateway", "recordings", "stages", "tokenizers", "wire"]
MODULES = ["unspool", "unspool.testing", *(f"unspool.{name}" for name in PACKAGES)]
_OPERATORS = {"__call__", "__or__", "__ror__", "__aiter__", "__anext__", "__aenter__", "__enter__"}


def parameters_of(function):
    """Each as `name`, `*name` if it is keyword-only, and with `=default` if it is optional."""

    def spelled(parameter):
        stars = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
        name, default = stars.get(parameter.kind.name, "") + parameter.name, parameter.default
        if default is parameter.empty:
            return name
        return f"{name}={default!r}" if type(default) in (str, int, float, bool) else f"{name}="

    try:
        return " ".join(map(spelled, inspect.signature(function).parameters.values()))
    except ValueError:  # a class that keeps a built-in's constructor
        return ""


def members_of(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("unspool")]
    names = {name for base in own for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return sorted(name for name in names if not name.startswith("_") or name in _OPERATORS)


def public_names():
    """Each public name and member, and its parameters if it is a function or a class."""
    names = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_class = inspect.isclass(value)
            is_called = inspect.isfunction(value) or (is_class and not issubclass(value, enum.Enum))
            names[path] = parameters_of(value) if is_called else None
            for member in members_of(value) if is_class else ():
                found = getattr(value, member, None)
                is_method = inspect.isfunction(found) and not hasattr(found, "__wrapped__")
                is_field = member in getattr(value, "__dataclass_fields__", ())
                names[f"{path}.{member}"] = (
                    parameters_of(found) if is_method and not is_field else None
                )
    return names


def flags():
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.return_value.run.return_value = 0
        main([])
    parser = parse.call_args.args[0]
    [commands] = (action.choices for action in parser._actions if action.choices)
    for command, subparser in commands.items():
        for action in subparser._actions:
            for flag in action.option_strings or [action.metavar]:
                yield f"{command} {flag}"
                yield from (f"{command} {flag} {choice}" for choice in action.choices or ())


def words():
    """Whatever else a program or a script spells out."""
    events = (getattr(unspool.events, name) for name in unspool.events.__all__)
    configs = (getattr(kind, "__struct_config__", None) for kind in events)
    routes = create_app("kimi_k2", Recording([])).routes
    package = distribution("unspool")
    return sorted(
        [
            *(f"tag {config.tag}" for config in configs if config and config.tag),
            *(f"code {code}" for code in unspool.Code),
            *(f"format {format.name}" for format in unspool.formats.all_formats()),
            *(f"flag {flag}" for flag in flags()),
            *(f"route {method} {route.path}" for route in routes for method in route.methods),
            *(f"extra {extra}" for extra in package.metadata.get_all("Provides-Extra")),
            *(f"entry point {entry.group} {entry.name}" for entry in package.entry_points),
        ]
    )


if __name__ == "__main__":
    print(json.dumps({"names": public_names(), "words": words()}, indent=0))
