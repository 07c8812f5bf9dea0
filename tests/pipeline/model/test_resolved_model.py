"""A model is resolved once, and its template is found only at need."""

from unittest import mock

import pytest

import unspool
from support import tool
from unspool.model import resolved_model
from unspool.model.resolved_model import resolve

BODY = {"messages": [{"role": "user"}], "tools": [tool("f")], "tool_choice": "required"}


def spy(name):
    return mock.patch.object(resolved_model, name, wraps=getattr(resolved_model, name))


@pytest.mark.parametrize("function", [unspool.prepare, unspool.render, unspool.structural_tag])
def test_a_request_looks_its_model_up_once(function):
    with spy("choose_format") as format_for:
        function(BODY, "moonshotai/Kimi-K3")
    format_for.assert_called_once()


def test_parsing_and_grammars_look_for_no_template():
    with spy("find_template") as find_template:
        unspool.pipeline_for("moonshotai/Kimi-K2.6", prompt="<think>").parse("a")
        unspool.structural_tag(BODY, "moonshotai/Kimi-K2.6")
    find_template.assert_not_called()


def test_a_template_is_read_when_it_is_first_asked_for_and_kept(tmp_path):
    model = resolve("kimi_k2", template=tmp_path / "t.jinja")
    (tmp_path / "t.jinja").write_text("first")
    assert model.template.source == "first"
    (tmp_path / "t.jinja").write_text("second")
    assert model.template.source == "first"
