# Each target sets up what it needs, in .venv. Choose another Python with: make test PYTHON=python3.13
PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-peers

.PHONY: demo lint test test-all benchmark

demo: .venv/core
	out=runs/demo-$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/rollick train ppo CartPole-v1 --out $$out && \
	$(BIN)/rollick eval $$out && \
	echo "The policy is $$out/policy.safetensors, and its learning curve is $$out/curve.png"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal -m "not slow"

test-all: lint
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

benchmark: .venv/all $(PEERS)/ready
	$(BIN)/python benchmarks/speed.py --peers $(PEERS)/bin/python $(CASES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev .venv/all: .venv/%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

$(PEERS)/ready: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement benchmarks/peers.txt
	touch $@
