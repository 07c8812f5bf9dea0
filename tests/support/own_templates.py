"""Chat templates of our own, one for each shape of call. No model uses them."""

from unspool.prompts.prompt import Template

_CHAT = """
{%- if tools %}<|from|>system
{{ tools | tojson }}<|over|>{% endif %}
{%- for m in messages %}<|from|>{{ m.role + '\\n' }}
{%- if m.role == 'assistant' %}TURN{% else %}{{ m.content }}{% endif %}<|over|>
{%- endfor %}
{%- if add_generation_prompt %}<|from|>{{ 'assistant\\n' }}OPENING{% endif %}"""
THOUGHT = "{% if m.reasoning_content %}<mull>{{ m.reasoning_content }}</mull>{% endif %}"
NAME, JSON = "{{ c.function.name }}", "{{ c.function.arguments | tojson }}"
RAW = "{{ v if v is string else v | tojson }}"


def template(turn, opening=""):
    source = _CHAT.replace("TURN", turn).replace("OPENING", opening)
    return Template(source.replace("\n{{ tools", " {{ tools"), {"eos_token": "<|over|>"})


def calls(call, begin="", end="", between=""):
    each = f"{call}{{% if not loop.last %}}{between}{{% endif %}}"
    loop = f"{{% for c in m.tool_calls %}}{each}{{% endfor %}}"
    return f"{{% if m.tool_calls %}}{begin}{loop}{end}{{% endif %}}"


def arguments(argument, between=""):
    each = f"{argument}{{% if not loop.last %}}{between}{{% endif %}}"
    return f"{{% for k, v in c.function.arguments.items() %}}{each}{{% endfor %}}"


def with_calls(*parts, **more):
    return template(THOUGHT + "{{ m.content }}" + calls(*parts, **more))


def text(literal):
    """Jinja for text that it would trim, or take for its own."""
    return f"{{{{ {literal!r} }}}}"


_OBJECT = f'{text("{")}"tool": "{NAME}", "input": {JSON}{text("}")}'
_CDATA = (
    "{% if v is string and ('<' in v or '\\n' in v) %}<![CDATA[{{ v }}]]>"
    f"{{% else %}}{RAW}{{% endif %}}"
)
_TYPE = "{{ 'true' if v is string else 'false' }}"
_NEXT = "<|done|><|from|>" + text("assistant\n")
_LINE = text("\n")

TEMPLATES = {
    "envelope": with_calls(f"{_LINE}<act>{_LINE}{_OBJECT}{_LINE}</act>"),
    "list": with_calls(_OBJECT, "⟦acts⟧[", "]⟦/acts⟧", ", "),
    "bare_list": template(THOUGHT + "{{ m.content }}" + calls(_OBJECT, "[", "]", ", ")),
    "header": with_calls(
        f"<|act|>{{{{ c.id }}}}<|is|>{NAME}<|on|>{JSON}<|cut|>", "<|go|>", "<|og|>"
    ),
    "attribute": with_calls(f'<use tool="{NAME}">{JSON}</use>', between=_LINE),
    "words": with_calls(f"{_LINE}Action: {NAME}{_LINE}Input: {JSON}"),
    "name_as_key": with_calls(
        f'{text("{")}"{NAME}": {JSON}{text("}")}', "<|go|>[", "]<|og|>", ", "
    ),
    "tags": with_calls(
        f'<run it="{NAME}">{_LINE}'
        + arguments(f'<set it="{{{{ k }}}}">{RAW}</set>{_LINE}')
        + f"</run>{_LINE}",
        f"{_LINE}<runs>{_LINE}",
        "</runs>",
    ),
    "typed_tags": with_calls(
        f"<run={NAME}>" + arguments(f'<set it="{{{{ k }}}}" text="{_TYPE}">{RAW}</set>') + "</run>"
    ),
    "cdata": with_calls(f"<run={NAME}>" + arguments(f"<set={{{{ k }}}}>{_CDATA}</set>") + "</run>"),
    "odd_markers": with_calls(
        f"@@CALL@@{NAME}" + arguments(f"@@KEY@@{{{{ k }}}}@@IS@@{RAW}@@END@@") + "@@DONE@@"
    ),
    "nested": template(
        "{% macro show(v) %}{% if v is mapping %}{% for k, x in v.items() %}"
        "<|el|><{{ k }}>{{ show(x) }}<|el|></{{ k }}>{% endfor %}"
        "{% elif v is iterable and v is not string %}{% for x in v %}"
        "<|el|><item>{{ show(x) }}<|el|></item>{% endfor %}"
        f"{{% else %}}{RAW}{{% endif %}}{{% endmacro %}}{THOUGHT}{{{{ m.content }}}}"
        + calls(f"<|act|>{NAME}<|on|>{{{{ show(c.function.arguments) }}}}<|cut|>")
    ),
    "python_lines": with_calls(
        f"{NAME}(" + arguments("{{ k }}={{ v | tojson }}", ", ") + ")", "<py>", "</py>", _LINE
    ),
    "wrapped_answer": template(
        THOUGHT
        + "{% if m.content %}<|say|>{{ m.content }}<|said|>{% endif %}"
        + calls(f"<act>{_OBJECT}</act>")
    ),
    "opened_reasoning": template(
        "<mull>{{ m.reasoning_content }}</mull>{{ m.content }}" + calls(f"<act>{_OBJECT}</act>"),
        opening="<mull>{% if enable_thinking is false %}</mull>{% endif %}",
    ),
    "messages": template(
        f"{{% if m.reasoning_content %}}<|mull|>{{{{ m.reasoning_content }}}}{_NEXT}{{% endif %}}"
        "{% if m.content %}<|say|>{{ m.content }}"
        f"{{% if m.tool_calls %}}{_NEXT}{{% else %}}<|done|>{{% endif %}}{{% endif %}}"
        + calls(f"<|act|>{NAME}<|on|>{JSON}<|cut|>", "<|go|>", "<|og|>")
    ),
}
