"""Requests as real agents send them, cut down and reworded."""

import json

import httpx2
import pytest

from support import DATA, ROOT
from support.gateways import ANSWER, gateway, written
from unspool import Message, ToolCall

REQUESTS = {p.stem: json.loads(p.read_text()) for p in (DATA / "client_requests").glob("*.json")}
OUTPUT = '{"city": "Mild.", "temp": 1}'
DEMANDED = {
    "langchain-structured-output": Message("Hm.", OUTPUT),
    "pydantic-ai-output-tool": Message("Hm.", "", [ToolCall("", "final_result", OUTPUT)]),
}
QWEN = ROOT.parent / "shared" / "templates" / "jinja" / "Qwen-Qwen3.5-4B.jinja"
# Like Qwen's, it takes a system message only at the start, and arguments only as an object.
OWN = """
{%- if tools %}<|im_start|>system\nTools: {{ tools | tojson }}<|im_end|>\n{% endif %}
{%- for m in messages %}
{%- if m.role == 'system' and not loop.first %}{{ raise_exception('a late system') }}{% endif %}
{{- '<|im_start|>' + m.role + '\n' }}
{%- if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}
{{- m.content or '' }}
{%- for c in m.tool_calls or [] %}<tool_call>\n<function={{ c.function.name }}>\n
{%- for k, v in c.function.arguments.items() %}
{{- '\n<parameter=' + k + '>\n' }}{{ v }}\n</parameter>
{%- endfor %}\n</function>\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"""


def path_of(name):
    if "input" in REQUESTS[name]:
        return "/v1/responses"
    is_anthropic = name.startswith("claude-code") or name.endswith("unsigned-thinking")
    return "/v1/messages" if is_anthropic else "/v1/chat/completions"


@pytest.fixture(params=["Kimi K3", "Qwen3.5", "a template of our own"])
def options(request):
    if request.param == "Kimi K3":
        return {}
    if request.param == "Qwen3.5" and not QWEN.exists():
        pytest.skip("Qwen's template is not beside the checkout")
    return {"model": "qwen3_xml", "template": QWEN if request.param == "Qwen3.5" else OWN}


async def test_all_but_the_lone_web_search_are_answered(options):
    names = sorted(REQUESTS.keys() - {"claude-code-web-search", "claude-code-count-tokens"})
    assert len(names) == 22
    async with (
        gateway(ANSWER, **options) as (url, engine),
        httpx2.AsyncClient(base_url=url, trust_env=False, verify=False) as http,
    ):
        prompts = {}
        for name in names:
            body = REQUESTS[name]
            engine.outputs = [written(DEMANDED.get(name, ANSWER), options.get("model", "kimi_k3"))]
            response = await http.post(path_of(name), json=body)
            assert response.status_code == 200, (name, response.text)
            if body.get("stream"):
                ends = "[DONE]", "event: message_stop", "event: response.completed"
                assert any(end in response.text for end in ends), name
            else:
                assert "Mild." in response.text, name
            prompts[name] = engine.prompt(-1)
        refused = await http.post("/v1/messages", json=REQUESTS["claude-code-web-search"])
    assert (refused.status_code, "web_search" in refused.text) == (400, True)

    for absent in ("billing-header", "DeferredToolPlaceholder", "web_search"):
        assert not any(absent in prompt for prompt in prompts.values()), absent
    for name, shown in [
        ("claude-code-tool-loop", "A note on the budget."),
        ("claude-code-tool-reference", "Get a page."),
        ("codex-mcp", "mcp__tickets__lookup"),
        ("codex-custom-tool", "start: /.+/"),
        ("codex-additional-tools", "functions__exec"),
    ]:
        assert shown in prompts[name], name
