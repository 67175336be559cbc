# Each target installs what is missing and builds before it runs.
PYTHON := .venv/bin/python

.PHONY: demo test conformance frameworks fuzz wheel bench bench-sharded gpu-check vendor-tools lint build setup

demo: build
	$(PYTHON) examples/train.py

test: lint
	ci/test.sh sample

conformance: setup
	ci/test.sh all

frameworks: build
	ci/frameworks.sh test

fuzz: setup
	ci/fuzz.sh

wheel: setup
	ci/wheel.sh build
	ci/wheel.sh test

bench: build
	$(PYTHON) benchmarks/side_by_side.py --platform ferrule_cpu $(ARGS)

bench-sharded: build
	JAX_NUM_CPU_DEVICES=4 $(PYTHON) benchmarks/side_by_side.py --platform ferrule_cpu \
		--suite benchmarks/sharded.py $(ARGS)

gpu-check: setup
	ci/gpu-bundle.sh
	PYTHON=$(PYTHON) ci/gpu-check.sh $(STEPS)

vendor-tools: setup
	cargo build --release --workspace
	ci/link.sh
	ci/vendor-tools.sh $(PYTHON) python-tests/vendor_tools.py $(ARGS)

lint: setup
	ci/lint.sh

build: setup
	cargo build --release
	ci/link.sh

setup: .venv/ready
	@ci/system.sh

.venv/ready: pyproject.toml ci/venv.sh
	ci/venv.sh
	touch $@
