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


def test_redaction(capsys):
    pipeline = load("redact.py", "__main__")["pipeline"]
    assert "hunter2" not in capsys.readouterr().out
    assert (
        check_chunkings(pipeline, "hunhunter2 hunter2hunt").content
        == "hun[redacted] [redacted]hunt"
    )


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


async def test_loop_guard():
    pipeline = load("loop_guard.py", "__main__")["pipeline"]
    call = '<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"a": "'
    # The output ends by itself, far below any limit, so only the guard can give "length".
    message = await unspool.collect(pipeline(["Hm.</think>", call, *["again "] * 1000]))
    assert (message.finish_reason, len(message.aborted_calls)) == ("length", 1)
    assert pipeline.parse(" ".join(map(str, range(999)))).finish_reason == "stop"
