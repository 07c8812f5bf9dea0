"""The fuzzer's targets stay runnable, and what it has found stays mended."""

import pytest

from fuzz.targets import SEEDS


@pytest.mark.parametrize("target", SEEDS, ids=lambda target: target.__name__)
def test_the_seeds_keep_the_promises(target):
    seeds = SEEDS[target]()
    assert seeds
    for seed in seeds:
        target(seed)
