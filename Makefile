# Each target sets up what it needs, in .venv. Choose another Python with: make test PYTHON=python3.13
PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-peers
BLAS := $(CURDIR)/$(PEERS)/openblas/lib
UNITY := .venv-unity
LOWEST := .venv-lowest

.PHONY: demo lint test test-lowest test-all benchmark benchmark-auto docs

demo: .venv/core
	out=runs/demo-$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/rollick train CartPole-v1 --out $$out && \
	$(BIN)/rollick eval $$out && \
	echo "The policy is $$out/policy.safetensors, and its learning curve is $$out/curve.png"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal -m "not slow"

# Each core dependency at the lowest version that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct \
		--only-binary :all: --requirements pyproject.toml
	$(LOWEST)/bin/pip install --quiet --no-deps --editable .
	$(LOWEST)/bin/rollick train ppo CartPole-v1 --steps 1024 --out $(LOWEST)/run
	$(LOWEST)/bin/rollick eval $(LOWEST)/run --episodes 2
	$(LOWEST)/bin/rollick report $(LOWEST)/run --out $(LOWEST)/report.html

test-all: lint .venv/all $(UNITY)/ready
	UNITY_1_5_PYTHON=$(wildcard $(CURDIR)/$(UNITY)/1.5/bin/python) \
	UNITY_API_4_PYTHON=$(wildcard $(CURDIR)/$(UNITY)/api-4/bin/python) \
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

benchmark: .venv/all $(PEERS)/ready $(BLAS)/libblas.so
	LIBRARY_PATH=$(BLAS) LD_LIBRARY_PATH=$(BLAS) \
	$(BIN)/python benchmarks speed --peers $(PEERS)/bin/python $(CASES)

# Three seeds and the peers take six hours. For some tasks: make benchmark-auto TASKS="Taxi Hopper"
benchmark-auto: .venv/all $(PEERS)/ready
	$(BIN)/pip install --quiet --requirement benchmarks/auto.txt
	$(PEERS)/bin/pip install --quiet --editable ".[multiagent]" --requirement benchmarks/auto.txt
	taskset -c 0 $(BIN)/python benchmarks auto $(TASKS)
	taskset -c 0 $(BIN)/python benchmarks auto $(TASKS) --seeds 0 \
		--methods plain-ppo sb3-ppo sb3 --peers $(PEERS)/bin/python

docs: .venv/docs
	$(BIN)/mkdocs build --strict
	@echo "The manual is site/index.html"

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev .venv/all .venv/docs: .venv/%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

$(PEERS)/ready: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement benchmarks/peers.txt
	touch $@

# RLtools needs a C++ compiler, and is at its best with a current OpenBLAS.
$(BLAS)/libblas.so: | $(PEERS)/ready
	micromamba create -qy -p ./$(PEERS)/openblas -c conda-forge openblas
	ln -sf libopenblas.so.0 $@

# Unity's own clients each need an old Python. Without micromamba, the tests against them are skipped.
$(UNITY)/ready:
	if command -v micromamba; then \
	micromamba create -qy -p ./$(UNITY)/1.5 -c conda-forge python=3.10.12 pip && \
	$(UNITY)/1.5/bin/pip install --quiet --only-binary numpy,grpcio mlagents_envs==1.1.0 && \
	micromamba create -qy -p ./$(UNITY)/api-4 -c conda-forge python=3.6 pip && \
	$(UNITY)/api-4/bin/pip install --quiet --only-binary :all: \
		protobuf==3.5.2 grpcio==1.11.0 numpy "pillow<9" pyyaml && \
	$(UNITY)/api-4/bin/pip install --quiet --no-deps unityagents==0.4.0 && \
	touch $@; fi
