PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip --quiet --disable-pip-version-check

PYTEST := $(BIN)/pytest --dist load --maxschedchunk 1
NPM := npm --prefix dashboard

.PHONY: dashboard demo test test-fast test-latest lint generate docs snapshots bench setup clis

demo: $(BIN)/oko
	$(BIN)/oko demo $(if $(shell test -t 0 && echo interactive),,--once)

test: lint clis .venv/wheels
	$(NPM) test
	$(PYTEST) -n 3 tests/integration tests/unit
	$(PYTEST) -n 2 tests/e2e

test-fast: setup
	$(BIN)/pytest -q tests/unit
	$(NPM) test

test-latest: setup .venv/wheels
	tests/agent-clis/install latest
	OKO_TEST_CLIS=agent-clis-latest $(PYTEST) -n 2 -m real

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports --no-logo
	$(BIN)/python -m oko.cli.generate_table --check
	$(BIN)/python dashboard/generate_types.py
	$(NPM) run lint

generate: setup
	$(BIN)/python -m oko.cli.generate_table

docs: generate
	$(BIN)/python docs/write_commands.py

snapshots: generate
	$(BIN)/python -m tests.support.interface.snapshot
	$(BIN)/python -m tests.support.tui.scenes

bench: setup clis
	$(BIN)/python -m benchmarks

setup: .venv/installed dashboard

dashboard: .venv/installed
	$(NPM) run build

clis:
	tests/agent-clis/install

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# --no-compile: the demo imports few of the dependencies' modules.
$(BIN)/oko: pyproject.toml | $(BIN)/pip
	$(PIP) install --no-compile --editable .

# The tests that install Oko from a clone use this npm cache, so that they need no network.
.venv/installed: pyproject.toml dashboard/package-lock.json | $(BIN)/pip
	$(NPM) ci --cache $(CURDIR)/.venv/npm-cache
	$(PIP) install --editable '.[dev]'
	touch $@

# What the tests install Oko from, so that they need no network.
.venv/wheels: pyproject.toml | $(BIN)/pip
	$(PIP) download --dest $@ '.[mcp]' hatchling editables
	touch $@
