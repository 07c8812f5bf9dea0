"""Fuzzes one target with atheris: run.py TARGET SECONDS. A finding is saved under build/fuzz."""

import gc
import os
import random
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))

from fuzz.mutators import mutate_json, mutate_template

# Only coverage in these guides a target. The rest still runs, and several times as fast.
_GUIDES = {
    "declaration": ("unspool.formats.parts", "unspool.stages.calls"),
    "template": ("unspool.formats.learning", "unspool.prompts.probing"),
}


def _modules():
    """The names of all our modules, found without importing them."""
    root = Path(find_spec("unspool").origin).parent
    for folder, _, files in os.walk(root, followlinks=True):
        package = ".".join(Path(folder).relative_to(root.parent).parts)
        yield package
        yield from (f"{package}.{file.removesuffix('.py')}" for file in files)


def _mutated(mutate, seeds, data, max_size, seed):
    """One time in eight, and where `mutate` cannot help, bytes are changed blindly."""
    rng = random.Random(seed)
    if rng.random() < 0.25:  # changes pile up, until nearly every case is refused
        data = rng.choice(seeds)
    changed = mutate(data, seeds, rng) if seed % 8 else None
    return atheris.Mutate(data, max_size) if changed is None else changed[:max_size]


def main(name, seconds):
    plain = [module for module in _modules() if not module.startswith(_GUIDES.get(name, ""))]
    with atheris.instrument_imports(include=["unspool"], exclude=plain):
        from fuzz.targets import SEEDS

    target = next(target for target in SEEDS if target.__name__ == name)
    seeds, corpus = tuple(SEEDS[target]()), Path("build", "fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [
        f"-max_total_time={seconds}",
        f"-max_len={500 if name == 'output' else 2 * max(map(len, seeds))}",
        "-timeout=20",
        f"-artifact_prefix={corpus}-",
        "-verbosity=0",
        "-print_final_stats=1",
    ]
    mutate = mutate_template if name == "template" else mutate_json
    mutator = {} if name == "output" else {"custom_mutator": partial(_mutated, mutate, seeds)}
    gc.freeze()
    atheris.Setup([sys.argv[0], str(corpus), *options], target, **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
