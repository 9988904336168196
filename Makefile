PYTHON ?= python3
BIN = .venv/bin

.PHONY: servers demo test lint install-check bench bench-cloud bench-writers

demo: .venv/.installed
	$(BIN)/shardline demo

test: .venv/.installed-dev
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install-check:
	PYTHON=$(PYTHON) .ci/install-check

bench: .venv/.installed-dev .venv-peers/.installed
	$(BIN)/python -m benchmarks $(ARGS)
	$(if $(ARGS),,$(MAKE) bench-cloud)

bench-cloud: .venv/.installed-dev .venv-peers/.installed servers
	$(BIN)/python -m benchmarks.cloud $(ARGS)

bench-writers: .venv/.installed-dev
	$(BIN)/python -m benchmarks.pack_sequences
	$(BIN)/python -m benchmarks.pack_vision

# Real storage servers. Without them, tests use moto for S3 and skip Azure.
servers: .tools/seaweedfs .tools/node_modules

.tools/seaweedfs:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge seaweedfs

.tools/node_modules:
	npm install --silent --prefix .tools azurite@3

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv-peers/.installed: benchmarks/peers.txt benchmarks/peers-no-deps.txt
	$(PYTHON) -m venv .venv-peers/
	.venv-peers/bin/pip install --quiet --requirement benchmarks/peers.txt
	.venv-peers/bin/pip install --quiet --no-deps --requirement benchmarks/peers-no-deps.txt
	touch $@
