"""Imports run one way, and the core stays light."""

import ast
import subprocess
import sys
from collections import Counter

import pytest

from support import ROOT

EDGES = ("wire", "engines", "gateway", "cli")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(paths):
    found = {name for path in paths for name in imports_of(path) if name.startswith("unspool")}
    assert found
    return {name.split(".")[1] for name in found}


@pytest.mark.parametrize(
    ("folder", "allowed"), [("events", {"events"}), ("stages", {"events", "stages"})]
)
def test_imports_run_one_way(folder, allowed):
    assert own_imports((ROOT / folder).rglob("*.py")) <= allowed


def test_the_core_never_imports_the_edges():
    core = ROOT / "pipeline"
    paths = [
        p for p in core.rglob("*.py") if p.relative_to(core).parts[0] not in (*EDGES, "__main__.py")
    ]
    assert own_imports(paths).isdisjoint(EDGES)


def test_only_the_front_door_lies_loose():
    loose = {path.stem for path in (ROOT / "pipeline").glob("*.py")}
    assert loose == {"__init__", "__main__", "build", "turn", "testing"}


def test_no_two_source_files_have_one_name():
    folders = (ROOT / name for name in ("events", "stages", "pipeline"))
    names = Counter(path.name for folder in folders for path in folder.rglob("*.py"))
    assert [name for name, count in names.items() if count > 1] == ["__init__.py"]


def test_importing_loads_no_extra():
    code = "import sys, unspool; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    extras = {"tokenizers", "tiktoken", "huggingface_hub", "jinja2", "aiohttp", "starlette", "rich"}
    assert "unspool.stages" in loaded
    assert loaded.isdisjoint({*extras, *(f"unspool.{edge}" for edge in EDGES)})
