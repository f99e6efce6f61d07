PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint integration benchmark

demo: .venv/.installed
	$(BIN)/otel-runtree demo

# Many tests start a process. Where PYTHONDONTWRITEBYTECODE is set, each one would compile the package again.
test: .venv/.installed-dev
	$(BIN)/python -m compileall -q otel_runtree
	$(BIN)/pytest --numprocesses auto --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

integration: .venv/.installed-dev
	$(BIN)/pytest integration --timeout 1800

benchmark: .venv/.installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
