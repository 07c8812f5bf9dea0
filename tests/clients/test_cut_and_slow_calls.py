"""Real agents never run a call that the token limit cut, and wait for one that is slow."""

import asyncio
import json
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from support.agents import ANSWER, documented, installed, run_client, watched_gateway
from support.gateways import written
from support.namespace import needs_namespace
from support.servers import ScriptedEngine
from support.vocabularies import stand_in
from unspool import Message, ToolCall

FIRST_HALF, NOTE = "The first half", "The first half, and the second."


class Client(NamedTuple):
    section: str
    """Its heading in docs/clients.md."""
    patience: int
    """Seconds of silence after which `settings` make it give up."""
    settings: str


LANGCHAIN = Client("LangChain", 2, "LANGCHAIN_OPENAI_STREAM_CHUNK_TIMEOUT_S=2")
CLIENTS = {
    "langchain-chat": LANGCHAIN,
    "langchain-responses": LANGCHAIN,
    # Its limit on the time between real events does not go this low, so pings would pass too.
    "claude-code": Client(
        "Claude Code",
        10,
        "CLAUDE_STREAM_IDLE_TIMEOUT_MS=10000 CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS=10000",
    ),
}
pytestmark = [needs_namespace, pytest.mark.parametrize("name", CLIENTS)]


class WritingEngine(ScriptedEngine):
    """Calls `Write` once, and then answers. Halfway through the note, it is cut or it pauses."""

    def __init__(self, path, cut, pause):
        super().__init__(stand_in("kimi_k3"))
        arguments = json.dumps({"file_path": str(path), "content": NOTE})
        self.call = written(Message("I will write it.", "", [ToolCall("", "Write", arguments)]))
        self.cut, self.pause, self.has_called = cut, pause, False

    async def _write(self, path, body, send):
        if self.has_called or "file_path" not in self.prompt(-1):
            self.outputs = [written(Message("Nothing is left.", ANSWER))]
            return await super()._write(path, body, send)
        self.outputs, self.has_called = [self.call], True
        halfway = len(self.tokenizer.encode(self.call.partition(FIRST_HALF)[0] + FIRST_HALF))
        steps = 0

        async def pausing(message):
            nonlocal steps
            await send(message)
            if (steps := steps + 1) == halfway:
                await asyncio.sleep(self.pause)

        await super()._write(path, body | {"max_tokens": halfway} if self.cut else body, pausing)


@pytest.fixture
def note_after(name, tmp_path):
    """Runs the client, and gives the note that it wrote, or None."""
    client, note = CLIENTS[name], tmp_path / "project" / "note.txt"
    if name == "claude-code":
        claude = installed("@anthropic-ai/claude-code-linux-*/claude")
        command = [claude, "-p", "Write the note.", "--allowedTools", "Write"]
    else:
        program = Path(__file__).parent / "programs" / "with_langchain_async.py"
        command = [sys.executable, program, name.removeprefix("langchain-")]

    async def run(*, cut=False, slow=False, **options):
        (home := tmp_path / "home").mkdir()
        note.parent.mkdir()
        engine = WritingEngine(note, cut, 1.5 * client.patience * slow)
        async with watched_gateway("kimi_k3", engine, **options) as (url, _):
            exports = f"{documented(client.section, url)}\nexport {client.settings}"
            done = await run_client(command, exports=exports, home=home, cwd=note.parent)
        print(done.stdout, done.stderr, sep="\n---\n", file=sys.stderr)
        assert engine.has_called
        return note.read_text() if note.exists() else None

    return run


@pytest.mark.parametrize("calls", ["complete", "incremental"])
async def test_a_cut_call_is_never_run(note_after, calls):
    assert await note_after(cut=True, calls=calls) is None


async def test_a_slow_call_arrives(note_after):
    assert await note_after(slow=True, keep_alive=0.25) == NOTE


async def test_without_keep_alives_a_slow_call_is_lost(note_after):
    assert await note_after(slow=True, keep_alive=3600) is None
