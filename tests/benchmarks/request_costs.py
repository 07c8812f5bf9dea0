"""How the cost of preparing a request grows with each thing that it may hold many of."""

import itertools
import json
import random
import time
import tracemalloc

from workloads import prose_of

from support.vocabularies import stand_in
from unspool.engines import Vllm
from unspool.gateway.backends import EngineBackend
from unspool.gateway.body_limit import BodyLimit
from unspool.gateway.capacity import GatewayLimits
from unspool.gateway.image_route import ImageRoute
from unspool.gateway.preparation import Defaults, Preparer
from unspool.model.loading import load
from unspool.requests.image_policy import ImagePolicy
from unspool.wire.chat_reader import Chat
from unspool.wire.messages_reader import Messages
from unspool.wire.responses_reader import Responses

USUAL = {"messages": 100, "tools": 30, "calls": 50, "parallel calls": 20, "sentences": 500}
TEMPLATE = """{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{% if m.content is string %}{{ m.content }}
{%- else %}{% for part in m.content or [] %}{{ part.text }}{% endfor %}{% endif %}
{%- for call in m.tool_calls or [] -%}
<tool_call>{{ call.function | tojson }}</tool_call>{% endfor -%}
<|im_end|>{% endfor %}<|im_start|>assistant
"""
SEEDS = itertools.count()


def call_and_result(protocol, id, text):
    arguments = json.dumps({"path": text})
    if protocol == "chat":
        call = {"id": id, "type": "function", "function": {"name": "f0", "arguments": arguments}}
        return call, {"role": "tool", "tool_call_id": id, "content": text}
    if protocol == "responses":
        call = {"type": "function_call", "call_id": id, "name": "f0", "arguments": arguments}
        return call, {"type": "function_call_output", "call_id": id, "output": text}
    call = {"type": "tool_use", "id": id, "name": "f0", "input": {"path": text}}
    return call, {"type": "tool_result", "tool_use_id": id, "content": text}


def body_of(protocol, shape, count):
    """Each has new text, so that no cache of tokens answers for it."""
    rng, size = random.Random(next(SEEDS)), dict.fromkeys(USUAL, 1) | {shape: count}
    messages = [
        {"role": "user", "content": "".join(prose_of(rng) for _ in range(size["sentences"]))}
    ]
    for _ in range(size["messages"] // 2):
        messages += [{"role": role, "content": prose_of(rng)} for role in ("assistant", "user")]
    for turn in range(size["calls"]):
        ids = [f"call_{turn}_{i}" for i in range(size["parallel calls"])]
        pairs = [call_and_result(protocol, id, prose_of(rng)) for id in ids]
        calls, results = zip(*pairs, strict=True)
        messages += {
            "chat": [{"role": "assistant", "tool_calls": calls}, *results],
            "responses": [*calls, *results],
            "messages": [
                {"role": "assistant", "content": calls},
                {"role": "user", "content": results},
            ],
        }[protocol]
    tools = []
    for i in range(size["tools"]):
        tool = {"name": f"f{i}", "description": prose_of(rng), "strict": True}
        schema = {"type": "object", "properties": {f"path{i}": {"type": "string"}}}
        function = tool | {"parameters": schema}
        spellings = {
            "chat": {"type": "function", "function": function},
            "responses": {"type": "function", **function},
            "messages": tool | {"input_schema": schema},
        }
        tools.append(spellings[protocol])
    field = "input" if protocol == "responses" else "messages"
    return json.dumps({field: messages, "tools": tools}).encode()


def preparer_for(name, template):
    model = load(name, tokenizer=stand_in(name), template=template)
    engine = Vllm("http://127.0.0.1:8000")  # never called
    images = ImageRoute(model, engine, ImagePolicy())
    backend = EngineBackend(model, engine, False, "incremental", images)
    limits = GatewayLimits()
    return Preparer(name, backend, BodyLimit(limits), Defaults(None, None), limits.render_timeout)


def cost(preparer, protocol, shape, count):
    """The seconds and the peak bytes for one of `count`."""
    traced, *timed = (body_of(protocol.name, shape, count) for _ in range(3))
    seconds = []
    for body in timed:
        start = time.process_time()
        preparer.prepare(protocol, body, client_left=lambda: False)
        seconds.append(time.process_time() - start)
    tracemalloc.start()
    preparer.prepare(protocol, traced, client_left=lambda: False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds) / count, peak / count


def request_growth():
    """Rows of the growth in time, that in memory, and a label. Linear growth is 1."""
    for name, template in (("kimi_k3", None), ("hermes", TEMPLATE)):
        preparer = preparer_for(name, template)
        for protocol in Chat("reasoning"), Responses(), Messages():
            for shape, count in USUAL.items():
                usual, large = (cost(preparer, protocol, shape, n) for n in (count, 10 * count))
                yield large[0] / usual[0], large[1] / usual[1], f"{name}, {protocol.name}, {shape}"
