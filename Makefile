PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint validate benchmark

demo: $(VENV)/.runtime
	$(BIN)/pdn signoff gpu-700w llama3-70b-chat -o run.h5 --plot run.png

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

validate: $(VENV)/.runtime
	$(BIN)/python -m validation

benchmark: $(VENV)/.runtime
	$(BIN)/python -m validation.benchmark

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q pdn
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@
