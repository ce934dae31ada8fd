PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# One more than the cores, since tests wait for the disk, a browser and other processes.
JOBS ?= $(shell expr $$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) + 1)
BENCHMARKS := store growth commands files many_runs worker workflows edits determinism why daemon langgraph_saver viewer
LOWEST_TESTS := tests/store/test_commits.py tests/store/test_schemas.py tests/cli/test_running.py \
	tests/daemon/test_contract.py tests/daemon/test_watch.py tests/models/test_llm.py tests/release/test_version_1.py

.PHONY: demo test test-lowest frameworks soak lint bench docs

demo: $(VENV)/.installed
	@$(BIN)/python sample_runs/demo.py

# Many tests start gitstate anew, which would compile it each time where Python is told to write no bytecode.
test: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q gitstate daemon hooks
	$(BIN)/python -m pytest -q -n $(JOBS) --dist worksteal

# A quick subset, on the lowest version of each dependency that pyproject.toml allows.
test-lowest: $(VENV)/.installed-dev
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(VENV)/lowest
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest hypothesis pytest pytest-timeout pytest-xdist
	$(VENV)/lowest/bin/python -m pytest -q -n auto $(LOWEST_TESTS)

# Real agents, each in an environment of its own. ONLY picks some, as in ONLY="crewai or node".
frameworks: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n auto --dist worksteal tests/frameworks -k "$(ONLY)"

soak: $(VENV)/.installed-dev
	GITSTATE_SOAK_ROUNDS=1000 $(BIN)/python -m pytest -q tests/storage -k at_random -o tmp_path_retention_policy=failed
	GITSTATE_SOAK_ROUNDS=150 $(BIN)/python -m pytest -q tests/daemon/test_fuzz.py --timeout 1800
	GITSTATE_SOAK_RUNS=200 $(BIN)/python -m pytest -q tests/operating/test_trial.py -rP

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
