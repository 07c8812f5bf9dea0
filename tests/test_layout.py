"""The core stays light. `make lint` checks which way imports run."""

import subprocess
import sys
from collections import Counter

from support import ROOT

EDGES = ("wire", "engines", "gateway", "cli")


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
