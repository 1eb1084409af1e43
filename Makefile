PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Without cached bytecode, each process that the tests start would compile its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs coverage lock

demo: $(VENV)/.demo
	$(BIN)/facespan demo

# One of the tests builds the manual.
test: lint
	$(BIN)/pytest -n auto $(PYTEST)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/python -m docs.summaries
	$(BIN)/mkdocs build --strict

coverage: $(VENV)/.dev
	$(BIN)/pytest -n auto --cov --cov-report=term:skip-covered

# Needs uv.
lock:
	uv pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install -q -c requirements.lock -e '.[demo]'
	touch $@

# Most installed modules are never imported, so Python compiles the others on demand.
$(VENV)/.dev: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile -r requirements.lock -e .
	touch $@
