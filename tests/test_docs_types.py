"""The code in the manual passes mypy, as its readers would run it on their own programs."""

import re
import subprocess
import sys

import pytest

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAMS = [*sorted((ROOT / "docs" / "examples").glob("*.py")), ROOT / "tests" / "typed_program.py"]

# Ray is not installed for the tests. All else is as mypy comes, but that it also looks inside
# functions with no annotations, where most of the manual's code is.
CONFIG = """
[mypy]
check_untyped_defs = True
[mypy-ray.*]
ignore_missing_imports = True
follow_imports = skip
"""


def python_of(page):
    """The page with all but its Python blocks blanked, so that mypy gives the page's lines."""
    lines, inside = [], False
    for line in page.read_text("utf-8").splitlines():
        fence = line.startswith("```")
        lines.append(line if inside and not fence else "")
        if fence:
            inside = line == "```python"
    return "\n".join(lines)


@pytest.mark.slow
def test_the_manual_passes_mypy(tmp_path):
    scripts = []
    for page in PAGES:
        scripts.append(tmp_path / f"{re.sub(r'[^a-zA-Z0-9]', '_', page.name)}.py")
        scripts[-1].write_text(python_of(page), "utf-8")
    (tmp_path / "mypy.ini").write_text(CONFIG)
    cache = f"--cache-dir={ROOT / '.mypy_cache' / 'manual'}"
    command = [sys.executable, "-m", "mypy", cache, *scripts, *PROGRAMS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
