PYTHON ?= python3
BIN := .venv/bin
# uv installs several times as fast as pip. It goes in the venv, so nothing outside this folder changes.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode
NATIVE := setup.py $(wildcard shardwriter/native/*.[ch])
TRAINERS := torch==2.13.0 accelerate==1.16.0 transformers==5.27.1 lightning==2.6.6 torchdata==0.11.0
# Tests start the command hundreds of times, and spend part of their time waiting for it, so a third process pays on 2 cores.
PYTEST := $(BIN)/python -m compileall -q shardwriter && $(BIN)/pytest --quiet --numprocesses 3 --dist loadfile

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "make %-13s %s\n", $$1, $$2}' Makefile

demo: .venv/core ## Build an example dataset, with no download, and read it back with tfds.load
	$(BIN)/shardwriter prepare examples/shapes.py --data-dir demo-data
	NO_GCE_CHECK=true TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python examples/read_shapes.py demo-data

quick: .venv/dev ## Run the tests that answer in about a minute
	$(PYTEST) -m "quick and not slow"

test: .venv/dev ## Run the tests, but for the slowest
	$(PYTEST) -m "not slow"

test-all: .venv/trainers ## Install PyTorch and the trainers too, and run all the tests
	$(INSTALL) jax
	$(PYTEST)

test-python: .venv/dev ## Run the quick tests, and those of the sort and the decoder, without the native core
	export SHARDWRITER_PURE_PYTHON=1 && $(PYTEST) -m "not slow" tests/sort tests/format tests/read/test_batches.py \
		tests/codec/test_columns_decoded.py tests/writing/test_by_column.py tests/preparation/test_parity.py

fuzz: .venv/dev ## Run the native core's property tests at length, under the address and undefined-behaviour sanitizers
	tests/native/fuzz.sh $(BIN)/python

test-aarch64: | $(BIN)/uv ## Cross-compile the native core, and run its tests under qemu (needs Debian and root)
	tests/native/aarch64.sh $(BIN)/uv

test-seaweed: .venv/dev .venv/seaweedfs ## Run the storage contract and publishing tests against SeaweedFS (needs micromamba)
	SEAWEEDFS_PROGRAM=$(CURDIR)/.venv/seaweedfs/bin/weed $(BIN)/pytest --quiet -k "not [gs and not [disk" \
		tests/storage/test_contract.py tests/storage/test_building.py

soak: .venv/dev ## Kill a build 200 times at random, and check each result
	$(BIN)/python -m tests.preparation.soak

check: .venv/dev ## Lint all code, and check the source's imports and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(CC) -std=gnu11 -O3 -Wall -Wextra -Wconversion -Werror -shared -fPIC -o /dev/null shardwriter/native/*.c \
		-isystem "$$($(BIN)/python -c "import sysconfig; print(sysconfig.get_path('include'))")"

test-old: | $(BIN)/uv ## Run the codec, parity and download tests with Python 3.10, TensorFlow 2.15 and TFDS 4.9.3
	tests/environments.sh $(BIN)/uv old

test-range: | $(BIN)/uv ## Run those tests in five environments, from the oldest versions supported to tfds-nightly
	tests/environments.sh $(BIN)/uv oldest old middle newest nightly

bench: .venv/dev ## Time the workloads against stock TFDS and the release (ARGS="--quick", or "--peer COMMIT ratings")
	$(BIN)/python benchmarks/bench.py $(ARGS)

reference: .venv/core ## Rewrite docs/reference/commands.md from --help
	$(BIN)/python docs/commands.py > docs/reference/commands.md

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/seaweedfs:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge seaweedfs

.venv/core: pyproject.toml $(NATIVE) | $(BIN)/uv
	$(INSTALL) --reinstall-package shardwriter --editable ".[tensorflow]"
	touch $@

.venv/dev: pyproject.toml $(NATIVE) | $(BIN)/uv
	$(INSTALL) --reinstall-package shardwriter --editable . --all-extras --requirements pyproject.toml --group dev
	touch $@

# Several gigabytes, so `make test` goes without them. Importing them compiles the little of their code that is run.
.venv/trainers: .venv/dev
	$(BIN)/uv pip install --quiet --python $(BIN)/python $(TRAINERS)
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -c "import lightning, torchdata.stateful_dataloader, transformers.trainer"
	touch $@

.PHONY: test-old test-range help demo quick test test-all test-python test-aarch64 test-seaweed fuzz soak check bench reference
