"""The code in the manual runs, and prints what the manual says."""

import asyncio
import contextlib
import itertools
import re
import shlex
import subprocess
import sys

import httpx2
import pytest
from starlette.responses import JSONResponse

import unspool
from support import ROOT
from support.providers import whole
from support.servers import free_port
from support.servers import serving as serving_app
from unspool.cli.formats import describe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def pages_with(language):
    chosen = [page for page in PAGES if any(kind == language for kind, _ in blocks_of(page))]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


def run(*arguments, cwd):
    command = [sys.executable, "-X", "utf8", *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pages_with("python")
def test_python_blocks(page, tmp_path):
    blocks = blocks_of(page)
    script = "\n".join(code for kind, code in blocks if kind == "python")
    pairs = itertools.pairwise(blocks)
    shown = [text for (before, _), (kind, text) in pairs if (before, kind) == ("python", "text")]
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    assert run("-c", script, cwd=tmp_path) == "".join(shown)


@contextlib.contextmanager
def serving(arguments):
    port = free_port()
    command = [sys.executable, "-m", "unspool", *arguments, "--port", str(port)]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("running on http://127.0.0.1" in line for line in server.stderr)
            yield port
        finally:
            server.terminate()


def check_serves(arguments):
    with serving(arguments) as port:
        assert httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success


@pages_with("sh")
def test_shell_blocks(page):
    lines = [line for kind, code in blocks_of(page) if kind == "sh" for line in code.splitlines()]
    for program, *arguments in (shlex.split(line, comments=True) for line in lines):
        if program == "make":
            assert re.search(rf"^{arguments[0]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
        elif arguments[0] == "serve":
            check_serves(arguments)
        else:
            assert run("-m", program, *arguments, cwd=ROOT)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_table_of_formats_is_whole():
    page = (ROOT / "docs" / "formats.md").read_text("utf-8")
    for format in unspool.formats.all_formats():
        assert "| `{}` | {} | {} |".format(*describe(format)) in page


def test_the_newcomers_client_prints_what_is_shown(tmp_path):
    """Its block is marked `py`, not `python`, since it needs the page's server."""
    blocks = blocks_of(ROOT / "docs" / "getting-started.md")
    at = [kind for kind, _ in blocks].index("py")
    command, client, shown = (text for _, text in blocks[at - 1 : at + 2])
    with serving(shlex.split(command)[1:]) as port:
        assert run("-c", client.replace(":8400", f":{port}"), cwd=tmp_path) == shown


def test_the_readme_counts_the_formats():
    count = len(unspool.formats.all_formats())
    assert f"[{count} built-in formats]" in (ROOT / "README.md").read_text("utf-8")


async def test_the_readmes_client_hides_what_a_provider_leaks(tmp_path, monkeypatch):
    [client] = [code for kind, code in blocks_of(ROOT / "README.md") if kind == "py"]
    async with serving_app(JSONResponse(whole(content="<think>Hm.</think>Hello."))) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert await asyncio.to_thread(run, "-c", client, cwd=tmp_path) == "Hello.\n"
