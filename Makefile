# Each target creates .venv and installs what it needs. PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
EXTRAS := $(if $(shell command -v nvidia-smi),[cuda])
# With worksteal, a worker takes neighbouring tests, which share their kernels.
PYTEST := $(BIN)/python -m pytest -n auto --dist worksteal

.PHONY: demo test test-all bytecode test-arm test-windows lint bench check-install clean

demo: $(VENV)/.package
	$(BIN)/lanewise demo

# A sample of the tests, in under five minutes on two cores. ARGS goes to pytest: ARGS="-m gpu" picks the GPU's tests.
test: bytecode
	$(PYTEST) --cases sample $(ARGS)

# Every test, with every case. ARGS="--cases rest" leaves out those that `make test` runs.
test-all: bytecode
	$(PYTEST) $(ARGS)

# Many tests start a new Python. Under PYTHONDONTWRITEBYTECODE, each would compile the package's source again.
bytecode: $(VENV)/.dev
	$(BIN)/python -m compileall -q src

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
