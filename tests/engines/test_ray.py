"""The Ray Data example, on a Ray of its own that stays on the loopback interface."""

import runpy
import tempfile

import pytest

from support import ROOT
from support.namespace import needs_namespace

pytestmark = needs_namespace


@pytest.fixture
def local_ray(monkeypatch):
    # Ray reads these on import. With the first, it takes the loopback address for its own.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    # Even with no dashboard and no usage stats, this process asks cloud metadata services.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    # Not `tmp_path`, which is too long for the path of a socket.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            ray.init(
                address="local",
                num_cpus=1,
                num_gpus=0,
                include_dashboard=False,
                object_store_memory=100 << 20,
                _temp_dir=folder,
            )
            yield ray
        finally:
            ray.shutdown()


def test_a_pipeline_ships_to_workers(local_ray):
    assert [node["NodeManagerAddress"] for node in local_ray.nodes()] == ["127.0.0.1"]
    main = runpy.run_path(str(ROOT / "docs" / "examples" / "ray_data.py"))["main"]
    assert main() == [
        {"id": 0, "content": "", "calls": 1, "aborted": 0},
        {"id": 1, "content": "", "calls": 0, "aborted": 1},
        {"id": 2, "content": "Hello.", "calls": 0, "aborted": 0},
    ]
