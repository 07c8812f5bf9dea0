"""Real agents finish a tool loop through the gateway, with the settings of docs/clients.md."""

import json
import re
import sys
from pathlib import Path

import pytest
from PIL import Image

from support.agents import (
    ANSWER,
    TEMPLATES,
    LeadingEngine,
    Step,
    documented,
    installed,
    run_client,
    thought,
    watched_gateway,
)
from support.namespace import needs_namespace

pytestmark = [needs_namespace, pytest.mark.parametrize("model", TEMPLATES)]

PROGRAMS = Path(__file__).parent / "programs"
TASK = "Find what is wrong, and mend it."
TICKETS = [
    Step("lookup_ticket", {"number": 1}, "Blocked by ticket 2."),
    Step("lookup_ticket", {"number": 2}, "Blocked by ticket 3, in 東京."),
    Step("lookup_ticket", {"number": 3}, "The sum is wrong."),
]
BROKEN = "def add(a, b):\n    return a - b  # a slip of the pen\n"
MENDED = BROKEN.replace("a - b", "a + b")
SHOW_THE_SUM = f"""{sys.executable} -B -c 'import calc; print("sum:", calc.add(40, 2))'"""


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def calc(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "calc.py").write_text(BROKEN)
    return tmp_path / "project" / "calc.py"


@pytest.fixture
def screenshot(calc):
    Image.new("RGB", (64, 48), "teal").save(calc.with_name("screen.png"))
    return str(calc.with_name("screen.png"))


@pytest.fixture
def finishes(model, home, calc):
    """Checks a whole loop. `configure(url)` writes the client's files and returns its exports.

    The last prompt must hold the reasoning of every step, but for the first `forgotten`.
    """

    async def check(command, configure, steps, *, forgotten=0):
        engine = LeadingEngine(model, steps)
        async with watched_gateway(model, engine) as (url, traffic):
            done = await run_client(command, exports=configure(url), home=home, cwd=calc.parent)
        (home / "last-prompt").write_text(engine.last_prompt)  # for whoever looks into a failure
        print(done.stdout, done.stderr, engine.last_prompt[-2000:], sep="\n---\n", file=sys.stderr)
        assert traffic.errors == []
        assert done.returncode == 0
        assert ANSWER in done.stdout
        assert engine.taken == steps
        thoughts = [engine.last_prompt.count(thought(i + 1)) for i in range(len(steps))]
        assert thoughts == [0] * forgotten + [1] * (len(steps) - forgotten)

    return check


async def test_claude_code(finishes, calc, screenshot):
    edit = {"file_path": str(calc), "old_string": "a - b", "new_string": "a + b"}
    steps = [
        Step("Read", {"file_path": str(calc)}, "a slip of the pen"),
        Step("Read", {"file_path": screenshot}, None),
        Step("Edit", edit, "calc.py has been updated"),
        Step("Bash", {"command": SHOW_THE_SUM}, "sum: 42"),
    ]
    claude = installed("@anthropic-ai/claude-code-linux-*/claude")
    command = [claude, "-p", TASK, "--allowedTools", "Read,Edit,Bash"]
    await finishes(command, lambda url: documented("Claude Code", url), steps)
    assert calc.read_text() == MENDED


async def test_claude_code_counts_its_context(model, home, calc):
    claude = installed("@anthropic-ai/claude-code-linux-*/claude")
    async with watched_gateway(model, LeadingEngine(model, TICKETS)) as (url, traffic):
        exports = documented("Claude Code", url)
        done = await run_client(
            [claude, "-p", "/context"], exports=exports, home=home, cwd=calc.parent
        )
    assert (traffic.errors, done.returncode) == ([], 0)
    assert "/v1/messages/count_tokens" in traffic.paths
    assert "System tools" in done.stdout


def in_javascript(step):
    """Under its default model's name, Codex offers its tools inside one custom tool."""
    name = f"mcp__tickets__{step.tool}" if step in TICKETS else step.tool
    show = "image" if step.tool == "view_image" else "text"
    code = f"{show}(await tools.{name}({json.dumps(step.arguments)}));"
    return Step("functions__exec", {"input": code}, step.result)


@pytest.mark.parametrize("named", [True, False], ids=["named-model", "default-model"])
async def test_codex_with_an_mcp_server(finishes, home, screenshot, named):
    def configure(url):
        settings = documented("Codex", url)
        if not named:
            settings = re.sub(r"^model = .*\n", "", settings)
        (home / ".codex").mkdir()
        (home / ".codex" / "config.toml").write_text(
            "check_for_update_on_startup = false\n"
            "analytics.enabled = false\n"
            "feedback.enabled = false\n"
            f"{settings}"
            "[mcp_servers.tickets]\n"
            f"command = {json.dumps(sys.executable)}\n"
            f"args = {json.dumps([str(PROGRAMS / 'tickets.py')])}\n"
            "required = true\n"  # or the first request may leave before the server is up
            "startup_timeout_sec = 60\n"
        )
        return "export UNSPOOL_API_KEY=dummy"

    steps = [
        Step("exec_command", {"cmd": "cat calc.py"}, "a slip of the pen"),
        Step("view_image", {"path": screenshot}, None),
        *TICKETS,
    ]
    if not named:
        steps = [in_javascript(step) for step in steps]
    codex = installed("@openai/codex-linux-*/vendor/*/bin/codex")
    await finishes([codex, "exec", "--skip-git-repo-check", TASK], configure, steps)


async def test_opencode(finishes, model, calc, screenshot):
    def configure(url):
        (calc.parent / "opencode.json").write_text(documented("opencode", url))
        unused = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        switches = " ".join(f"OPENCODE_DISABLE_{name}=1" for name in unused)
        return f"export npm_config_offline=true {switches}"

    edit = {"filePath": str(calc), "oldString": "a - b", "newString": "a + b"}
    steps = [
        Step("read", {"filePath": str(calc)}, "a slip of the pen"),
        Step("read", {"filePath": screenshot}, None),
        Step("edit", edit, "Edit applied successfully"),
        Step("bash", {"command": SHOW_THE_SUM, "description": "Try it"}, "sum: 42"),
    ]
    # opencode notes the image in a user's message, before which Qwen's template drops reasoning.
    forgotten = 2 if model == "qwen3_xml" else 0
    command = [installed("opencode-linux-*/bin/opencode"), "run", TASK]
    await finishes(command, configure, steps, forgotten=forgotten)
    assert calc.read_text() == MENDED


@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses", "anthropic"])
async def test_pydantic_ai(finishes, provider):
    command = [sys.executable, PROGRAMS / "with_pydantic_ai.py", TASK, provider]
    await finishes(command, lambda url: documented("pydantic-ai", url), TICKETS)


@pytest.mark.parametrize("api", ["responses", "chat_completions"])
async def test_openai_agents(finishes, api):
    command = [sys.executable, PROGRAMS / "with_openai_agents.py", TASK, api]
    await finishes(command, lambda url: documented("openai-agents", url), TICKETS)


async def test_langchain(finishes):
    command = [sys.executable, PROGRAMS / "with_langchain.py", TASK]
    # ChatOpenAI reads only OpenAI's own fields, so it has no reasoning to send back.
    await finishes(
        command, lambda url: documented("LangChain", url), TICKETS, forgotten=len(TICKETS)
    )
