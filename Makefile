PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint
.DELETE_ON_ERROR:

run: $(VENV)/.base pipelines/prep.schema.json
	$(BIN)/prep run pipelines/av_asr.yaml

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -q

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pipelines/prep.schema.json: $(VENV)/.base $(wildcard prep/*.py prep/*/*.py prep/*/*/*.py)
	$(BIN)/prep schema > $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q prep
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q prep
	touch $@ $(VENV)/.base
