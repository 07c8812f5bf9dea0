import gc
from functools import cache

import httpcore2
import pytest
import regex
from hypothesis import HealthCheck, settings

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


def pytest_configure(config):
    settings.load_profile(config.getoption("--hypothesis-profile") or "seeded")
    # Formats share most of their patterns, but all together overflow the cache of `regex`.
    regex.compile = cache(regex.compile)
    # Otherwise each of hundreds of clients would read the system's certificates again.
    httpcore2.default_ssl_context = cache(httpcore2.default_ssl_context)
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()  # the SDKs and the collected tests stay to the end, so collections can skip them
