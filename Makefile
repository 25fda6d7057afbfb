PYTHON ?= python3
BIN := .venv/bin
ENV := .venv/.installed

.PHONY: demo test lint

$(ENV): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(ENV)
	$(BIN)/autoeval demo

test: $(ENV)
	$(BIN)/pytest

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
