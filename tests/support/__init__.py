"""What the tests share."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"


def reference(path):
    """Third-party data, which lies beside the checkout and is not ours to ship."""
    found = ROOT.parent / "shared" / "formats" / "data" / path
    if not found.exists():
        pytest.skip(f"the reference data {path} is not beside the checkout")
    return found


def tool(name, /, **properties):
    schemas = {k: {"type": v} if isinstance(v, str | list) else v for k, v in properties.items()}
    parameters = {"type": "object", "properties": schemas}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}
