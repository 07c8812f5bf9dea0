"""A scripted model that leads a real agent through a tool loop, behind the gateway."""

import asyncio
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from support import ROOT, reference
from support.namespace import why_not_isolated
from support.servers import ScriptedEngine, serving
from support.vocabularies import stand_in
from unspool import Message, ToolCall
from unspool.engines import Vllm
from unspool.formats import format_for
from unspool.gateway import create_app

TEMPLATES = {
    "kimi_k3": None,
    "kimi_k2": "templates/Kimi-K2.6.jinja",
    "qwen3_xml": "../../templates/jinja/Qwen-Qwen3.5-4B.jinja",
}
ANSWER = "The work is finished."
SECONDS_FOR_A_CLIENT = 120


@dataclass
class Step:
    """A call, and words that only its result holds. None takes any result, such as an image."""

    tool: str
    arguments: dict
    result: str | None


class LeadingEngine(ScriptedEngine):
    """Takes the first step whose result the prompt lacks, and answers when none is left."""

    def __init__(self, model, steps):
        self.format = format_for(model).in_dialect(":opensource")
        super().__init__(stand_in(self.format))
        self.steps, self.taken, self.last_prompt = steps, [], ""

    async def _write(self, path, body, send):
        reply = self._reply(self.tokenizer.decode(body.get("prompt") or body["token_ids"]))
        self.outputs = [self.format.write(reply, thinking=True)]
        await super()._write(path, body, send)

    def _reply(self, prompt):
        first = self.steps[0]
        if not all(word in prompt for word in (first.tool, *first.arguments)):
            return Message("No tools are offered.", "A title")
        self.last_prompt = prompt
        step = next((step for step in self.steps if not self._is_done(step, prompt)), None)
        if step is None:
            return Message("Nothing is left.", ANSWER)
        if step in self.taken:
            return Message("Asking again would loop.", f"I never saw {step.result!r}.")
        self.taken.append(step)
        # A tool of an MCP server is offered under a longer name.
        name = re.search(rf"mcp__\w+{step.tool}", prompt)
        call = ToolCall("", name[0] if name else step.tool, json.dumps(step.arguments))
        return Message(thought(len(self.taken)), "", [call])

    def _is_done(self, step, prompt):
        return step in self.taken and (step.result is None or step.result in prompt)


def thought(number):
    return f"This is my thought before step {number}."


@dataclass
class Traffic:
    """The paths that a client has asked for, and the answers that were errors."""

    paths: set = field(default_factory=set)
    errors: list = field(default_factory=list)


@contextlib.asynccontextmanager
async def watched_gateway(model, engine, **options):
    """The gateway's URL, and its `Traffic`."""
    template = TEMPLATES[model] and reference(TEMPLATES[model])
    traffic = Traffic()

    async def watched(scope, receive, send):
        traffic.paths.add(scope["path"])
        status = None

        async def note(message):
            nonlocal status
            status = message.get("status", status)
            if status >= 400 and "body" in message:
                traffic.errors.append((scope["method"], scope["path"], status, message["body"]))
            await send(message)

        await app(scope, receive, note)

    async with serving(engine) as upstream:
        app = create_app(
            model, Vllm(upstream), tokenizer=engine.tokenizer, template=template, **options
        )
        async with serving(watched) as url:
            yield url, traffic


async def run_client(command, *, exports, home, cwd):
    """Run a client with no variables but those that the shell lines `exports` set."""
    assert why_not_isolated() is None
    # Files, not pipes: a child that outlives the client would hold a pipe open.
    out, err = home / "stdout", home / "stderr"
    with out.open("wb") as stdout, err.open("wb") as stderr:
        client = await asyncio.create_subprocess_exec(
            *("sh", "-ec", f'{exports}\nexec "$@"', "sh", *command),
            env={"PATH": os.defpath, "HOME": str(home), "LANG": "C.UTF-8"},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(client.wait(), SECONDS_FOR_A_CLIENT)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(client.pid, signal.SIGKILL)
    status = await client.wait()
    return subprocess.CompletedProcess(command, status, out.read_text(), err.read_text())


def installed(pattern):
    """A program from the npm package for this platform; the shortest path is the usual build."""
    return min(map(str, (Path(sys.prefix) / "node_modules").glob(pattern)), key=len)


def documented(client, url):
    """The block of settings in the client's section of the manual."""
    page = (ROOT / "docs" / "clients.md").read_text("utf-8")
    block = re.search(rf"^## {client}\n.*?^```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    return block[1].replace("http://127.0.0.1:8400", url)
