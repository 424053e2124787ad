PYTHON ?= python3
BIN := .venv/bin
PAGE := nnunetv2_alkunet/viewer/page
export DENO_NO_UPDATE_CHECK := 1

.PHONY: test lint demo

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/deno lint $(PAGE)
	$(BIN)/deno fmt --check --line-width 120 $(PAGE)
	$(BIN)/lint-imports --no-cache

demo: .venv/installed
	$(BIN)/alkunet demo demo

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/installed
