"""A gateway in front of a scripted engine, both on loopback."""

import contextlib
import json

from support import reference
from support.servers import ScriptedEngine, serving
from support.vocabularies import stand_in
from unspool import Message, ToolCall
from unspool.engines import Vllm
from unspool.formats import format_for
from unspool.gateway import create_app

TEMPLATES = {"kimi_k3": None, "kimi_k2": "Kimi-K2.6", "hy_v3": "Hy3"}
ARGUMENTS = [{"city": "Paris", "days": 3}, {"city": "東京\u2028\x85"}]
CALLING = Message(
    "Two cities.",
    "Checking.",
    [ToolCall("", "weather", json.dumps(a, ensure_ascii=False)) for a in ARGUMENTS],
)
ANSWER = Message("Both known.", "Mild.")


def written(message, model="kimi_k3"):
    return format_for(model).in_dialect(":opensource").write(message, thinking=True)


@contextlib.asynccontextmanager
async def gateway(*outputs, model="kimi_k3", kind=Vllm, timeout=30, **options):  # noqa: ASYNC109
    """The gateway's URL, and the engine."""
    tokenizer = stand_in(format_for(model).in_dialect(":opensource"))
    engine = ScriptedEngine(
        tokenizer, *(o if isinstance(o, str) else written(o, model) for o in outputs)
    )
    if "template" not in options and TEMPLATES.get(model):
        options["template"] = reference(f"templates/{TEMPLATES[model]}.jinja")
    options.setdefault("tokenizer", tokenizer)
    async with (
        serving(engine) as upstream,
        serving(create_app(model, kind(upstream, timeout=timeout), **options)) as url,
    ):
        yield url, engine
