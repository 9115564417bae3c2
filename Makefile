PYTHON ?= python3
BIN := .venv/bin

# Without cached bytecode, every process that a test or benchmark starts takes three times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint bench docs

demo: .venv/.product
	$(BIN)/turnscope demo

test: .venv/.test
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

test-slow: .venv/.test
	$(BIN)/pytest -q -n auto --dist worksteal -m slow

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

bench: .venv/.test .venv/.peers
	$(BIN)/python -m benchmarks

docs: .venv/.product
	$(BIN)/python docs/cli_reference.py
	$(BIN)/python docs/screenshots.py

.venv/.product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	PYTHONWARNINGS="ignore:Editable installation" $(BIN)/python -m pip install -q -e .
	@touch $@

# One stamp for each dependency group in pyproject.toml.
.venv/.%: .venv/.product
	$(BIN)/python -m pip install -q --group $*
	@touch $@
