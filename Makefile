PYTHON ?= python3
BIN := .venv/bin
PARALLEL_PYTEST := $(BIN)/pytest --numprocesses auto

# Many tests start a process. With this variable set, each one would compile all that it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint integration benchmark bytecode

demo: .venv/.installed
	$(BIN)/otel-runtree demo

test: bytecode
	$(PARALLEL_PYTEST) --dist worksteal -m "not slow"

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests of a file share their servers, so one worker takes a whole file. The files keep their order, which ends in
# short ones. The run on the lowest versions comes last and alone, since it uses every core itself.
integration: bytecode
	$(PARALLEL_PYTEST) --dist worksteal -m slow
	$(PARALLEL_PYTEST) --dist loadfile --no-loadscope-reorder --timeout 1800 integration --ignore integration/test_lowest_versions.py
	$(BIN)/pytest --timeout 1800 integration/test_lowest_versions.py

benchmark: .venv/.installed-dev
	$(BIN)/python -m benchmarks

# Some tests limit the size of files, and Python would cut short a .pyc file that it wrote under such a limit.
bytecode: .venv/.installed-dev
	$(BIN)/python -m compileall -q otel_runtree

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
