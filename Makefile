PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# One BLAS thread a worker: the workers already fill the cores, and idle BLAS threads spin.
WORKERS ?= 2
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=$(WORKERS) --dist=worksteal

# pip compiles nothing, so the first import must keep its bytecode for the many processes that tests start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: lab setup quick test test-jax sweep lint generate benchmark accelerator

lab: $(VENV)/notebook.stamp
	$(BIN)/workbench lab notebooks

setup: $(VENV)/dev.stamp

quick: $(VENV)/dev.stamp $(VENV)/colab.stamp
	$(PYTEST) --quick

test: $(VENV)/dev.stamp $(VENV)/browser.stamp $(VENV)/colab.stamp
	$(PYTEST)

# For a second environment, as in `make test-jax VENV=.venv-newest PYTHON=python3.13`.
test-jax: $(VENV)/dev.stamp
	$(PYTEST) --only-jax

sweep: export WORKBENCH_SWEEP = full
sweep: test

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(VENV)/dev.stamp
	$(BIN)/python -m tools.stubs
	$(BIN)/python -m tools.api_reference
	$(BIN)/python -m tools.operator_reference
	$(BIN)/python -m tools.onnx_coverage

# Python 3.11 gets the oldest supported JAX, and NEWEST_PYTHON the newest.
NEWEST_PYTHON ?= python3.13
benchmark: $(VENV)/dev.stamp
	$(MAKE) setup VENV=.venv-newest PYTHON=$(NEWEST_PYTHON)
	$(BIN)/python -m benchmarks --also .venv-newest/bin/python --write

accelerator: $(VENV)/dev.stamp
	$(BIN)/python -m benchmarks.accelerator

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Even an editable installation copies the JupyterLab extension.
INSTALLED := pyproject.toml constraints.txt $(shell find widgets/labextension -type f)

EXTRAS_notebook := notebook,tvm
EXTRAS_dev := dev

$(VENV)/notebook.stamp $(VENV)/dev.stamp: $(VENV)/%.stamp: $(INSTALLED) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".[$(EXTRAS_$*)]"
	touch $@

# The browser tests take the Chromium on PATH, or else Playwright's own, or else Debian's if you are root.
$(VENV)/browser.stamp: $(VENV)/dev.stamp
	command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| $(BIN)/playwright install chromium \
		|| { [ "$$(id -u)" = 0 ] && apt-get update --quiet \
			&& DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends chromium; } \
		|| { echo "The browser tests need Chromium on PATH: install your system's package." >&2; false; }
	touch $@

# Colab's kernel, which one test puts ahead of the environment's own.
$(VENV)/colab.stamp: $(VENV)/dev.stamp
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/colab \
		ipython==7.34.0 ipykernel==6.17.1 backcall decorator nest_asyncio pickleshare
	touch $@
