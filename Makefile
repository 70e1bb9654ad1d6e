PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: audit audits test lint

audit: .venv/.base
	$(BIN)/pytest audits -k service --quiet --audit-offline

audits: .venv/.base
	$(BIN)/pytest audits --quiet --audit-offline

test: .venv/.full
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

lint: .venv/.full
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(PIP) --editable '.[code]'
	touch $@

# On Linux, torch from PyPI brings gigabytes of CUDA. Without a GPU, take a wheel that pip
# already has, or else PyTorch's CPU build.
.venv/.full: .venv/.base constraints.txt
	[ "$$(uname)" != Linux ] || command -v nvidia-smi >/dev/null \
		|| $(PIP) --no-deps --no-index torch 2>/dev/null \
		|| $(PIP) --no-deps --index-url https://download.pytorch.org/whl/cpu torch
	$(PIP) --editable '.[code,models,endpoint,logs,dev]'
	touch $@
