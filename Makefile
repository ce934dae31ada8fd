PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCHMARKS := store workflows determinism daemon langgraph_saver viewer

.PHONY: demo test soak lint bench docs

demo: $(VENV)/.installed
	@$(BIN)/python sample_runs/demo.py

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n auto --dist worksteal

soak: $(VENV)/.installed-dev
	GITSTATE_SOAK_ROUNDS=1000 $(BIN)/python -m pytest -q tests/storage -k at_random -o tmp_path_retention_policy=failed
	GITSTATE_SOAK_ROUNDS=150 $(BIN)/python -m pytest -q tests/daemon/test_fuzz.py --timeout 1800

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-dev
	@missed=0; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || missed=1; done; exit $$missed

docs: $(VENV)/.installed
	$(BIN)/python -m gitstate._cli.reference > docs/cli.md

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $(VENV)/.installed $@
