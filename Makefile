# Each target creates .venv and installs what it needs. PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
EXTRAS := $(if $(shell command -v nvidia-smi),[cuda])

.PHONY: demo test test-all test-arm test-windows lint bench check-install clean

demo: $(VENV)/.package
	$(BIN)/lanewise demo

# Every test, on a sample of its dtypes, sizes and backends. ARGS goes to pytest: ARGS="-m gpu" picks the GPU's tests.
test: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto --cases sample $(ARGS)

# Every case. ARGS="--cases rest" leaves out those that `make test` runs.
test-all: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto $(ARGS)

# The CPU's conformance and the runtime's tests, under QEMU or Wine. For example: make test-arm ARGS="--ops softmax".
test-arm: | $(BIN)/python
	$(BIN)/python tools/emulate.py arm $(ARGS)

test-windows: | $(BIN)/python
	$(BIN)/python tools/emulate.py windows $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

# For example: make bench ARGS="--only gpu --jobs 8". ARGS=--help lists the options.
bench: $(VENV)/.dev $(if $(EXTRAS),$(VENV)/.cupy)
	$(BIN)/python benchmarks/run.py $(ARGS)

# Installs from a wheel, the sdist and a git URL, each in a new environment. ARGS=wheel picks one.
check-install: $(VENV)/.dev
	$(BIN)/python tools/check_install.py $(ARGS)

clean:
	rm -rf build dist src/*.egg-info .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Lanewise needs Python 3.11 or newer: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.$(EXTRAS)'
	touch $@

$(VENV)/.dev: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(INSTALL) -e . -r requirements-dev.txt
	touch $@

$(VENV)/.cupy: | $(BIN)/python
	$(INSTALL) cupy-cuda13x
	touch $@
