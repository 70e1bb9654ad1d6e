PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: audit audits test lint floors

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

# The lowest versions that pyproject.toml allows, of all that needs no torch.
floors: .venv/floors/.installed
	.venv/floors/bin/pytest --quiet --audit-offline --audit-report=.venv/floors/report.html \
		audits/test_controls.py audits/test_transfer.py::test_rates_reproduce
	.venv/floors/bin/pytest --quiet tests/remote/test_requests.py tests/store/test_damage.py

.venv/floors/.installed: pyproject.toml .ci/floors.py
	$(PYTHON) -m venv --clear .venv/floors
	.venv/floors/bin/pip install --quiet --editable . hypothesis $$($(PYTHON) .ci/floors.py code endpoint)
	touch $@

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
	$(PIP) --editable '.[code,models,json,endpoint,logs,dev]'
	touch $@
