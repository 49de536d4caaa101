# Each target sets up .venv by itself. Pass flags with ARGS: make train ARGS="--seed 1"
# The first of these that is a version we support.
PYTHON ?= $(firstword $(foreach name,python3 python3.13 python3.12 python3.11,$(shell \
	$(name) -c 'import sys; sys.version_info[:2] in ((3, 11), (3, 12), (3, 13)) and print("$(name)")' 2>/dev/null)))
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo train test test-slow test-gpu test-slurm test-install test-kills lint docs perf

train: .venv/has-agent
	$(BIN)/python -m cdcwm_agent.train --benchmark cheetah-speed $(ARGS)

demo: .venv/has-agent
	$(BIN)/python -m cdcwm_agent.demo $(ARGS)

test: .venv/has-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

test-slow: .venv/has-dev .venv/has-clients
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 -m slow -rP $(ARGS)

test-gpu: .venv/has-dev
	$(BIN)/python -m pytest -m gpu -rP tests/agent tests/data $(ARGS)
	$(BIN)/python perf/graphs.py

test-slurm: .venv/has-dev
	$(BIN)/python scripts/checks/local_slurm.py $(BIN)/python -m pytest -m slurm tests/experiments $(ARGS)

test-install: .venv/has-dev
	$(BIN)/python -m pytest -m install -rP $(ARGS)

test-kills: .venv/has-dev
	$(BIN)/python scripts/checks/kill_trials.py $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-dev
	$(BIN)/mkdocs build --strict

perf: .venv/has-dev
	$(BIN)/python perf/environments.py
	$(BIN)/python perf/updates.py
	$(BIN)/python perf/methods.py
	$(BIN)/python perf/scaling.py
	$(BIN)/python perf/interfaces.py

$(BIN)/python:
	$(or $(PYTHON),$(error Python 3.11, 3.12 or 3.13 is needed. Install one, or name it with PYTHON=...)) -m venv .venv

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	$(if $(filter dev,$*),$(INSTALL) --no-deps dm_control)
	touch $@
