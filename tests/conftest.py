import gc
from functools import cache

import httpcore2
import pytest
from hypothesis import HealthCheck, settings

from support.sampling import left_out

pytest.register_assert_rewrite("support.promises")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("seeded"), derandomize=False, max_examples=400
)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run every case of every test, as CI does")


def pytest_configure(config):
    settings.load_profile(config.getoption("--hypothesis-profile") or "seeded")
    config.addinivalue_line("markers", "slow: takes over five seconds, and so needs --full")
    config.addinivalue_line("markers", "sampled: runs one case in five without --full")
    gc.set_threshold(50_000)  # short-lived events would start a collection all the time
    # Otherwise each of hundreds of clients would read the system's certificates again.
    httpcore2.default_ssl_context = cache(httpcore2.default_ssl_context)


def pytest_collection_modifyitems(config, items):
    names_its_cases = config.option.keyword or any("::" in arg for arg in config.args)
    if not (config.option.full or names_its_cases):
        dropped = left_out(items)
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]
    # A long test that came last would keep one core busy while the others had nothing to do.
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


def pytest_collection_finish():
    gc.freeze()  # the SDKs and the collected tests stay to the end, so collections can skip them


@pytest.fixture
def unlogged(monkeypatch):
    """For tests that cause diagnostics by the thousand, each of which pytest would keep."""
    monkeypatch.setattr("unspool.runtime.logs.host_logger", lambda: None)
