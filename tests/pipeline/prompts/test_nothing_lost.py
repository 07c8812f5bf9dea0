"""Parts, flags, documents and schemas reach the prompt, or are refused by name."""

from pathlib import Path

import pytest

import unspool
from unspool.events import RequestError
from unspool.wire.messages_reader import Messages
from unspool.wire.responses_reader import Responses

CORPUS = Path(__file__).resolve().parents[4] / "shared" / "templates" / "jinja"
CHAT = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ m.tool_calls or '' }}{% endfor %}"
WALKS = (
    "{% macro shape(s) %}{% for k, v in (s.properties or {}).items() %}{{ k }}({{ shape(v) }})"
    "{% endfor %}{% endmacro %}{% for t in tools or [] %}{{ t.function.name }} "
    "{{ t.function.description }} {{ shape(t.function.parameters) }}{% endfor %}" + CHAT
)
ASKED = {"role": "user", "content": "Go."}
NUMBERS = [{"type": "text", "text": "17"}, {"type": "text", "text": "25"}]
PDF = {"type": "document", "source": {"type": "base64", "data": "JVBERi0x"}}


def prompt(body, template=CHAT):
    return unspool.render(body, "hermes", template=template).text


def after_a_call(content, **flags):
    call = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": content, **flags}
    turns = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return prompt(Messages().read({"messages": [ASKED, *turns]}, "m").chat)


def keys(**properties):
    return {"type": "object", "properties": properties}


def offering(schema, template=WALKS):
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    return prompt({"messages": [ASKED], "tools": [tool]}, template)


@pytest.mark.parametrize("role", ["system", "user", "assistant", "tool"])
def test_text_parts_stay_apart(role):
    assert "17\n25" in prompt({"messages": [ASKED, {"role": role, "content": NUMBERS}, ASKED]})


def test_a_results_blocks_stay_apart_and_its_failure_shows():
    assert after_a_call(NUMBERS, is_error=False).endswith("<tool>17\n25")
    assert after_a_call(NUMBERS, is_error=True).endswith("<tool>Error: 17\n25")


def test_a_document_in_a_result_is_its_text_or_a_note():
    plain = {"type": "document", "title": "Memo", "source": {"type": "text", "data": "Hi."}}
    assert after_a_call([plain]).endswith("<tool>Memo\nHi.")
    assert after_a_call([PDF]).endswith("<tool>[Omitted: this model takes no document part.]")


@pytest.mark.parametrize("kind", ["document", "input_file", "input_audio", "file", "video_url"])
def test_a_file_is_refused_only_in_the_newest_user_message(kind):
    def shown(*later):
        messages = [{"role": "user", "content": [{"type": kind}]}, *later]
        if kind == "document":
            return prompt(Messages().read({"messages": messages}, "m").chat)
        if kind.startswith("input"):
            return prompt(Responses().read({"input": messages}, "m").chat)
        return prompt({"messages": messages})

    assert f"takes no {kind}" in shown({"role": "assistant", "content": "No."}, ASKED)
    with pytest.raises(RequestError, match=kind):
        shown()


def test_documents_are_shown_or_refused():
    given = {"documents": [{"title": "A title", "text": "4711"}]}
    template = (
        "{% for d in (documents + tools if documents else []) %}{{ d.text }}{% endfor %}" + CHAT
    )
    for body in (given, {"chat_template_kwargs": given}):
        assert "4711" in prompt({"messages": [ASKED]} | body, template)
        with pytest.raises(RequestError, match="documents"):
            prompt({"messages": [ASKED]} | body)


ADDRESS, REFERENCE = keys(postcode={"type": "string"}), {"$ref": "#/$defs/A"}
SIMPLE = [
    schema | {"$defs": {"A": ADDRESS}}
    for schema in (
        keys(to=REFERENCE),
        keys(to={"anyOf": [REFERENCE, {"type": "null"}]}),
        keys(to={"allOf": [REFERENCE, keys(bell={"type": "string"})]}),
        REFERENCE,
    )
]
UNION = keys(to={"oneOf": [keys(bell={"type": "string"}), ADDRESS]})
RECURSIVE = keys(to=REFERENCE) | {"$defs": {"A": keys(postcode={}, next=REFERENCE)}}


def test_a_schema_is_written_out_or_else_given_as_json():
    for schema in SIMPLE:
        assert "postcode()" in offering(schema)
        assert "JSON" not in offering(schema)
    assert '"postcode"' in offering(UNION)
    assert '"next": {"$ref"' in offering(RECURSIVE)


def test_a_schema_that_doubles_at_each_level_stays_small():
    links = [{"$ref": f"#/$defs/{i}"} for i in range(61)]
    levels = {str(i): keys(a=links[i + 1], b=links[i + 1]) for i in range(60)}
    schema = links[0] | {"$defs": levels | {"60": ADDRESS}}
    assert "postcode" in (text := offering(schema))
    assert len(text) < 10 * len(str(schema))


def test_a_template_that_prints_a_schema_gets_it_unchanged():
    assert str(SIMPLE[1]) in offering(SIMPLE[1], "{{ tools }}" + CHAT)


@pytest.mark.parametrize("name", ["gemma-4", "gpt-oss", "Seed-OSS", "r-plus", "Hermes-2-Pro"])
def test_real_templates_that_walk_a_schema_show_its_keys(name):
    if not (path := next(CORPUS.glob(f"*{name}*"), None)):
        pytest.skip("the real templates are absent")
    for schema in (*SIMPLE, UNION, RECURSIVE):
        assert "postcode" in offering(schema, path.read_text("utf-8"))


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "anyOf": [ADDRESS]},
        keys(to={"type": "object", "oneOf": [ADDRESS]}),
        keys(to=ADDRESS | {"type": ["object", "null"]}),
        keys(to={"type": "array", "prefixItems": [ADDRESS]}),
    ],
)
def test_kimi_is_shown_json_where_its_typescript_would_lose_keys(schema):
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    template = "{{ tools_ts_str or tools }}" + CHAT
    body = {"messages": [ASKED], "tools": [tool]}
    assert "postcode" in unspool.render(body, "kimi_k2", template=template).text
