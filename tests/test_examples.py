"""Every file in docs/examples runs."""

import asyncio
import runpy

import openai

import unspool
from support import ROOT, tool
from support.clients import QUESTION
from support.gateways import CALLING, written
from support.servers import ScriptedEngine, eventually, serving
from support.vocabularies import byte_level
from unspool.testing import check_chunkings
from unspool.tokenizers.adapt import tokenizer_of

EXAMPLES = ROOT / "docs" / "examples"


def load(name, run_name=None):
    return runpy.run_path(str(EXAMPLES / name), run_name=run_name)


def test_each_example_is_named_by_a_test():
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert [path.name for path in EXAMPLES.glob("*.py") if path.name not in tests] == []


async def test_the_fastapi_route(tmp_path, monkeypatch):
    tokenizer = byte_level(("<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"))
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    engine = ScriptedEngine(tokenizer_of(tokenizer), written(CALLING))
    async with serving(engine) as upstream:
        monkeypatch.setenv("ENGINE_URL", upstream)
        monkeypatch.setenv("TOKENIZER", str(tmp_path))
        app = load("fastapi_route.py")["app"]
        async with (
            serving(app) as url,
            openai.AsyncOpenAI(base_url=url + "/v1", api_key="-") as sdk,
        ):
            ask = {"model": "m", "messages": [QUESTION], "extra_body": {"tools": [tool("weather")]}}
            async with sdk.chat.completions.stream(**ask) as events:
                assert len((await events.get_final_completion()).choices[0].message.tool_calls) == 2
            engine.ending = "stall"
            async with sdk.chat.completions.stream(model="m", messages=[QUESTION]) as events:
                await anext(events)
            await eventually(lambda: not engine.open)


async def test_eager_tools(capsys):
    await asyncio.wait_for(load("eager_tools.py")["main"](), 30)
    lines = capsys.readouterr().out.splitlines()
    assert lines.index("started Paris") < lines.index("the model has finished")
    assert lines[-1] == "['Mild in Paris', 'Mild in Tokyo']"


def test_stop_string():
    pipeline = load("stop_string.py", "__main__")["pipeline"]
    message = check_chunkings(pipeline, "Hm.</think>Hello.\nUse it.\nUser: Hi")
    assert (message.content, message.stop) == ("Hello.\nUse it.", "\nUser:")
    assert check_chunkings(pipeline, "Hm.</think>Hello.\nUs").content == "Hello.\nUs"
    call = "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{}<|tool_call_end|>"
    with pipeline.parser() as parser:
        events = parser.feed(f"</think>Hello.\nUs{call}") + parser.finish()
    kinds = [type(event) for event in events]
    assert events.index(unspool.ContentDelta("\nUs")) < kinds.index(unspool.CallStart)
