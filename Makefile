PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test sweep lint benchmark

lab: .venv/notebook.stamp
	$(BIN)/workbench lab notebooks

test: .venv/dev.stamp .venv/browser.stamp
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

sweep: export WORKBENCH_SWEEP = full
sweep: test

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/dev.stamp .venv/browser.stamp
	$(BIN)/python -m benchmarks --write

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/notebook.stamp .venv/dev.stamp: .venv/%.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

# The browser tests take the Chromium on PATH, and otherwise Playwright's own.
.venv/browser.stamp: .venv/dev.stamp
	command -v chromium || command -v chromium-browser || command -v google-chrome || $(BIN)/playwright install chromium
	touch $@
