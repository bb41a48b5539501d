PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install run test lint bench bench-gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

run: install
	$(BIN)/relage train experiment=demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(PYTHON) -m venv .venv/peer
	.venv/peer/bin/pip install --quiet --group peer
	$(BIN)/python -m benchmarks

bench-gpu: install
	$(BIN)/pytest tests/test_cuda.py
	$(BIN)/python -m benchmarks.gpu
