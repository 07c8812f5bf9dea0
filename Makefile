PYTHON ?= python3
SECONDS_EACH ?= 60
VENV ?= .venv
BIN := $(VENV)/bin
ENGINES := .venv-engines
CLIENTS := .venv-clients
LLAMA_SERVER ?= .venv-llama/bin/llama-server
REAL_MODEL ?= $(ENGINES)/granite.gguf

# An editable install in strict mode is a tree of links, which mypy can follow. It must be
# made again when a source file comes or goes, so its stamp is named after the list of files.
SOURCES := $(shell find pipeline stages events -type f -not -path '*/__pycache__/*' | sort | cksum | cut -d' ' -f1)
INSTALL := -m pip install --quiet --config-settings editable_mode=strict --editable

# The engines contact outside hosts by default, so they run with loopback alone.
ISOLATED := $(ENGINES)/bin/python tests/support/namespace.py \
	env LLAMA_SERVER=$(LLAMA_SERVER) REAL_MODEL=$(REAL_MODEL) \
	HF_HUB_CACHE=$(abspath $(ENGINES)/hub) HF_HUB_OFFLINE=1 $(ENGINES)/bin/python

.PHONY: demo test test-engines test-frameworks test-clients test-lowest lint format bench answers costs grammar-cost client-cost fuzz load clean

demo: $(VENV)/core-$(SOURCES)
	@$(BIN)/unspool replay --pace docs/examples/demo.jsonl

# FULL=1 adds the cases that tests/support/sampling.py leaves out.
# Tests start many Python processes, which must be free to keep the bytecode that they compile.
test: $(VENV)/dev-$(SOURCES)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --dist worksteal $(if $(FULL),--full)

# Each file stays with one worker, so its servers start once. Two workers keep the memory in bounds.
test-engines: $(ENGINES)/unspool-$(SOURCES) $(ENGINES)/hub/ready $(LLAMA_SERVER) $(REAL_MODEL)
	$(ISOLATED) -m pytest -q --full -n 2 --dist loadfile tests/engines

test-frameworks: $(CLIENTS)/unspool-$(SOURCES)
	$(CLIENTS)/bin/python tests/support/namespace.py $(CLIENTS)/bin/python -m pytest -q tests/clients/test_frameworks.py

test-clients: $(CLIENTS)/unspool-$(SOURCES) $(CLIENTS)/agents
	$(CLIENTS)/bin/python tests/support/namespace.py $(CLIENTS)/bin/python -m pytest -q tests/clients

# Every dependency at the lowest version that pyproject.toml allows.
test-lowest:
	mkdir -p build && sed -n 's/^ *"\([a-z0-9-]*\)\(\[.*\]\)*>=\(.*\)",$$/\1==\3/p' pyproject.toml > build/lowest.txt
	$(MAKE) test FULL=1 VENV=.venv-lowest PINS="--constraint build/lowest.txt"

lint: $(VENV)/dev-$(SOURCES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

format: $(VENV)/dev-$(SOURCES)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

bench: $(ENGINES)/unspool-$(SOURCES)
	$(ENGINES)/bin/python tests/benchmarks/speed.py $(OPTIONS)

answers: $(ENGINES)/unspool-$(SOURCES) $(LLAMA_SERVER) $(REAL_MODEL)
	$(ISOLATED) tests/benchmarks/answers.py $(OPTIONS)

costs: $(VENV)/dev-$(SOURCES)
	$(BIN)/python tests/benchmarks/costs.py

grammar-cost: $(VENV)/dev-$(SOURCES)
	$(BIN)/python tests/benchmarks/grammar_cost.py

client-cost: $(VENV)/dev-$(SOURCES)
	$(BIN)/python tests/benchmarks/client_cost.py

fuzz: $(VENV)/dev-$(SOURCES)
	$(BIN)/python -m pip install --quiet atheris
	for target in output declaration template recording request; do $(BIN)/python tests/fuzz/run.py $$target $(SECONDS_EACH) || exit; done

load: $(VENV)/dev-$(SOURCES)
	$(BIN)/python tests/benchmarks/load.py

clean:
	rm -rf .venv* build *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core-$(SOURCES): pyproject.toml | $(BIN)/python
	$(BIN)/python $(INSTALL) .
	@rm -f $(VENV)/core-* && touch $@

$(VENV)/dev-$(SOURCES): pyproject.toml | $(BIN)/python
	$(BIN)/python $(INSTALL) '.[dev]' $(PINS)
	@rm -f $(VENV)/core-* $(VENV)/dev-* && touch $@ $(VENV)/core-$(SOURCES)

$(ENGINES)/ready: tests/benchmarks/setup.sh
	PYTHON=$(PYTHON) sh tests/benchmarks/setup.sh $(ENGINES)
	@touch $@

$(ENGINES)/unspool-$(SOURCES): pyproject.toml Makefile $(ENGINES)/ready
	$(ENGINES)/bin/python $(INSTALL) '.[serve]' anthropic gguf hypothesis pytest pytest-asyncio pytest-xdist \
		'pydantic-ai-slim[openai]==2.82.0' 'ray[data]==2.61.0' sentencepiece
	@rm -f $(ENGINES)/unspool-* && touch $@

$(CLIENTS)/ready: tests/clients/setup.sh
	PYTHON=$(PYTHON) sh tests/clients/setup.sh $(CLIENTS)
	@touch $@

# npm runs no install scripts, so the tests take each program from its platform's package.
$(CLIENTS)/agents: Makefile | $(CLIENTS)/ready
	npm install --prefix $(CLIENTS) --ignore-scripts --no-package-lock --no-save --no-audit --no-fund \
		@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 opencode-ai@1.19.5
	@touch $@

# The tests train a small vocabulary, which tokenizers 1 cannot do.
$(CLIENTS)/unspool-$(SOURCES): pyproject.toml $(CLIENTS)/ready
	$(CLIENTS)/bin/python $(INSTALL) '.[serve]' hypothesis pillow pytest pytest-asyncio 'tokenizers<1'
	@rm -f $(CLIENTS)/unspool-* && touch $@

$(ENGINES)/hub/ready: | $(ENGINES)/ready
	$(ENGINES)/bin/hf download --quiet --cache-dir $(@D) HuggingFaceTB/SmolLM2-135M-Instruct \
		config.json generation_config.json tokenizer.json tokenizer_config.json model.safetensors
	@touch $@

$(ENGINES)/granite.gguf: tests/support/to_gguf.py | $(ENGINES)/unspool-$(SOURCES)
	$(ENGINES)/bin/hf download --quiet --local-dir $(ENGINES)/granite ibm-granite/granite-4.0-350m \
		chat_template.jinja config.json tokenizer.json tokenizer_config.json model.safetensors
	$(ENGINES)/bin/python $< $(ENGINES)/granite $@.part
	@mv $@.part $@

# Without micromamba, name a build of your own: make test-engines LLAMA_SERVER=/path/to/llama-server
.venv-llama/bin/llama-server:
	micromamba create --yes --quiet --prefix ./.venv-llama --channel conda-forge 'llama.cpp=9222=cpu*'
