"""Callers' text stays text, whatever a template does with it."""

import copy
import json
import re
from datetime import datetime

import pytest

import unspool
from support import ROOT, tool
from support.vocabularies import byte_level
from unspool import RequestError
from unspool.prompts.jinja import compile_template, run_template
from unspool.tokenizers.adapt import tokenizer_of

END = "<|end|>"
SHARED = ROOT.parent / "shared" / "templates" / "jinja"


def run(source, **variables):
    prompt = run_template(source, {"eos_token": END}, variables)
    assert prompt.text == compile_template(source).render(variables | {"eos_token": END})
    return prompt


def marked(prompt, tokens=(END,)):
    """The text, with `@` for each of the prompt's own tokens."""
    return "".join("@" if is_control else text for text, is_control in prompt.split(tokens))


@pytest.mark.parametrize(
    "source",
    [
        "{{ x }}<|end|>",
        "{{ x + eos_token }}",
        "{{ x ~ '<|' ~ 'end' ~ '|>' }}",
        "{{ (' ' + x + '<|end|> ') | trim }}",
        "{{ (x + '<|end|>').strip().lstrip('a').rstrip('b').removeprefix(' ') }}",
        "{{ ('ab' + x + '<|end|>c')[2:-1] }}",
        "{{ [x, '<|end|>'] | join }}",
        "{{ [x, '<|end|>'] | map('trim') | join(' ') }}",
        "{{ [{'a': x}, {'a': '<|end|>'}] | join(attribute='a') }}",
        "{% for i in [1] %}{{ '<|end|>'.join([x, '']) }}{% endfor %}",
        "{{ '{}<|end|>'.format(x) }}",
        "{{ '{a}<|{b}|>'.format(a=x, b='end') }}",
        "{{ '%s<|end|>' % x }}",
        "{{ '%s<|%s|>' | format(x, 'end') }}",
        "{{ x }}{{ '<|end|>' * 1 }}",
        "{{ 'X<|end|>'.replace('X', x) }}",
        "{{ (x + '#') | replace('#', eos_token) }}",
        "{{ (x + '<|END|>') | lower }}",
        "{{ (x + '\n<|end|>') | indent(2) }}",
        "{{ (x + '##<|end|>').split('##') | join }}",
        "{{ (x + '##<|end|>').rpartition('##') | join }}",
        "{{ (x + '<|end|>').splitlines() | join }}",
        "{{ {'a': x, 'b': '<|end|>'} | tojson }}",
        "{{ [x, '<|end|>'] }}",
        "{{ (x + '<|end|>') | safe | string }}",
        "{{ x | safe + eos_token | safe + '<' }}",
        "{{ x | tojson(ensure_ascii=True) }}{{ missing | default('<|end|>') }}",
        "{{ x }}{{ {'a': '<|end|>'}.get('a') }}",
        "{{ [x, 'a'] | select | first }}{{ ['<|end|>'] | last }}",
        "{% macro m(a) %}{{ a }}<|end|>{% endmacro %}{{ m(x) | trim }}",
        "{% set a %}{{ x }}<|end|>{% endset %}{{ a }}",
        "{% filter trim %}{{ x }}<|end|>{% endfilter %}",
        "{% set n = namespace(a='') %}{% for c in x %}{% set n.a = n.a + c %}{% endfor %}"
        "{{ n.a }}{% for c in eos_token.split() %}{{ c }}{% endfor %}",
    ],
)
@pytest.mark.parametrize("text", [END, f' é"\n{END} \\'])
def test_each_way_to_make_a_string_keeps_the_two_sides_apart(source, text):
    prompt = run(source, x=text)
    assert re.findall(r"@|<\|end\|>", marked(prompt)) == [END, "@"]


def test_text_that_is_split_across_fields_does_not_join_into_a_token():
    assert marked(run("{{ a }}{{ b }}<|end|>", a="<|e", b="nd|>")) == END + "@"


def test_the_callers_text_cannot_swallow_a_token_that_follows_it():
    prompt = run("]~b]{{ x }}[e~[", x="]~b] [e~")
    assert prompt.written_tokens == {"]~b]", "[e~[", END}
    assert marked(prompt, prompt.written_tokens) == "@]~b] [e~@"
    assert prompt.own_text.count("]~b]") == 1


def test_a_schema_key_does_not_become_a_token():
    source = (
        "{% set _ = messages %}<description>{% for k, v in tools[0].function.parameters | items %}"
        "{{ '<' ~ k ~ '>' ~ v ~ '</' ~ k ~ '>' }}{% endfor %}<|end|>"
    )
    function = {"name": "f", "parameters": {"description": "", "|end|": ""}}
    body = {
        "messages": [{"role": "user", "content": "hi"}],
        "tools": [{"type": "function", "function": function}],
    }
    prompt = unspool.render(body, "qwen3_coder", template=source)
    assert marked(prompt).endswith("<|end|></|end|>@")
    assert prompt.quoted(prompt.written_tokens) == [END]


def test_a_token_may_be_built_from_a_role_an_effort_or_a_count():
    source = (
        "{% for m in messages %}<|{{ m.role | upper }}|><|{{ loop.index }}|>{% endfor %}<|{{ e }}|>"
    )
    prompt = run(source, messages=[{"role": "user"}, {"role": "end"}], e="low")
    assert marked(prompt, ["<|USER|>", "<|END|>", "<|1|>", "<|2|>", "<|low|>"]) == "@@<|END|>@@"


def test_a_template_sees_markers_and_brackets():
    source = "{{ x.split('</think>')[-1] }} {{ x.startswith('<') }} {{ '[' in x }} {{ x | e }}"
    assert run(source, x="<think>a</think>[b").text.startswith("[b True True &lt;think")


def test_html_makes_no_more_segments_than_prose():
    source = "<|user|>{{ x | trim }}{{ x | replace('<', '&lt;') }}<|end|>"
    assert len(run(source, x='<td class="a">[1]</td>' * 1000).segments) == 3


def conversation(text):
    call = {"name": "f", "arguments": {text: text, "b": [text]}}
    schema = tool("f", **{text: {"type": "string", "description": text, text[1:-1]: text}})
    schema["function"]["description"] = text
    calls = [{"id": "a" * 9, "type": "function", "function": call}]
    thought = dict.fromkeys(("reasoning_content", "reasoning"), text)
    messages = [
        {"role": "system", "content": text},
        {"role": "user", "content": text},
        {"role": "assistant", "content": "", "tool_calls": calls, **thought},
        {"role": "tool", "tool_call_id": "a" * 9, "name": "f", "content": text},
        {"role": "assistant", "content": "<think>old</think>fine"},
        {"role": "user", "content": text},
    ]
    as_text = json.loads(json.dumps(messages))
    as_text[2]["tool_calls"][0]["function"]["arguments"] = json.dumps(call["arguments"])
    yield from ({"messages": shape, "tools": [schema]} for shape in (messages, as_text))
    yield {"messages": messages[1:2], "tools": []}


@pytest.mark.skipif(not SHARED.is_dir(), reason="the real templates are not here")
@pytest.mark.parametrize("path", sorted(SHARED.glob("*.jinja")), ids=lambda path: path.stem)
@pytest.mark.sampled
def test_real_templates(path):
    from transformers.utils.chat_template_utils import _compile_jinja_template

    source = path.read_text("utf-8")
    trusted = {"bos_token": "<BOS>", "eos_token": "<EOS>", "add_generation_prompt": True}
    trusted["strftime_now"] = datetime(2025, 1, 1).strftime  # two renderings are compared
    shown = 0
    for index, harmless in enumerate(conversation("harmless")):
        try:
            prompt = run_template(source, trusted, harmless)
        except RequestError:
            with pytest.raises(Exception):  # noqa: B017, PT011
                _compile_jinja_template(source).render(harmless | trusted)
            continue
        shown += 1
        assert prompt.text == _compile_jinja_template(source).render(harmless | trusted)
        tokens = sorted(prompt.written_tokens - {"<think>", "</think>"})
        assert prompt.quoted(tokens) == []
        backend = copy.deepcopy(byte_level(()))
        backend.add_special_tokens(tokens)
        tokenizer = tokenizer_of(backend)
        assert prompt.encode(tokenizer) == tokenizer.encode(prompt.text)

        # Some templates act on a marker of their own in content, as they do in transformers.
        inert = [t for t in tokens if not re.search(rf"(split|replace)\(.{re.escape(t)}", source)]
        hostile = list(conversation("".join(inert) + "."))[index]
        ids, controls = (
            run_template(source, trusted, hostile).encode(tokenizer),
            set(tokenizer.controls.values()),
        )
        expected = [i for i in prompt.encode(tokenizer) if i in controls]
        assert [i for i in ids if i in controls] == expected
    assert shown
