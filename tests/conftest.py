import pytest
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
