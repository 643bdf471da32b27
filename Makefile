PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

# uv keeps its own settings, so hand it pip's index and the system's certificates.
UV := UV_SYSTEM_CERTS=1 $(if $(PIP_INDEX_URL),UV_DEFAULT_INDEX=$${UV_DEFAULT_INDEX:-$$PIP_INDEX_URL}) $(BIN)/uv

# The tests start k2scale hundreds of times.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.PHONY: help env run test test-gpu lint format bench site atlas lock

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-9s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

env: $(READY) ## Install k2scale, asv and the development tools into .venv

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "k2scale needs Python 3.10 or newer: run make with PYTHON=/path/to/python3")'
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/python -m pip install -qq "$$(grep -o '^uv==[0-9.]*' requirements.lock)"; }
	$(UV) pip install -q --python $(BIN)/python --compile-bytecode --require-hashes -r requirements.lock
	$(UV) pip install -q --python $(BIN)/python --no-deps -e .
	@$(BIN)/python -m compileall -q harness/k2scale
	@touch $@

run: env ## Scale compose and index on real k2, find their limits, and write a report
	$(BIN)/k2scale overview

test: env ## Run the tests, against real k2 builds
	$(BIN)/pytest -n 2 --dist loadfile

test-gpu: env ## Run the GPU tests; fails without a GPU
	$(BIN)/pytest -m gpu

lint: env ## Check style, types and import directions
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: env ## Format the code
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

bench: env ## Time and memory-profile compose and index through asv
	$(BIN)/asv run 'HEAD^!' --quick --show-stderr \
		--bench '^cpu\.(compose_hlg|index_).*\.(time_operation|track_peak_memory)'

site: env ## Publish asv's results, the committed ones included, into .asv/html
	$(BIN)/asv publish

atlas: env ## Measure k2's limits across its history into results/atlas; resumes
	$(BIN)/python harness/atlas/make.py

lock: env ## Resolve the dependencies again
	$(UV) pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.10 \
		--generate-hashes --no-header --no-annotate -o requirements.lock
