PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench

demo: .venv/has-fastml
	$(BIN)/fastml demo

# Bounds checks turn a kernel's stray index into an error. Child processes inherit them.
# The workers take every core, so BLAS threads would only spin while they wait for one another.
test: .venv/has-dev
	$(BIN)/python -m compileall -q fastml
	NUMBA_BOUNDSCHECK=1 OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses auto --dist worksteal

lint: .venv/has-dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# mkdocstrings formats signatures with the ruff that it finds on the path.
docs: .venv/has-dev
	PATH="$(abspath $(BIN)):$$PATH" mkdocs build --strict

bench: .venv/has-bench
	$(BIN)/python -m benchmarks.compare

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-fastml: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
