# Every target sets up what it needs, with venv and pip.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest $(ARGS)

.PHONY: demo test test-slow test-kernels test-exporters test-gpu gpu-report test-image lint format schemas clean

demo: $(VENV)/.installed
	$(BIN)/trt-pipeline demo

test: $(VENV)/.dev-installed
	$(PYTEST) -n auto --maxprocesses 4 -m "not slow and not kernels and not exporters"

# Downloads models and packages, compiles the C++ loader, and starts a browser and a local Ray cluster.
test-slow: $(VENV)/.dev-installed
	$(BIN)/pip install --quiet -c constraints.txt -e ".[ray]"
	$(PYTEST) -n 2 --dist loadfile -m "slow and not kernels and not exporters" --ignore tests/nightly/test_fleet.py
	@# Alone, because Ray gives a node a fixed time to start.
	$(PYTEST) -m slow tests/nightly/test_fleet.py

test-kernels: $(VENV)/.dev-installed
	$(PYTEST) tests/kernels

# Installs PyTorch, TensorFlow and Paddle, each in an environment of its own.
test-exporters: $(VENV)/.dev-installed
	PYTHON=$(PYTHON) scripts/with_exporters.sh $(PYTEST) -n 2 --dist loadfile -m exporters tests/export

test-gpu: $(VENV)/.dev-installed
	$(BIN)/pip install --quiet -c constraints.txt -e ".[gpu]"
	$(PYTEST) -m gpu

# Runs all that needs a GPU, past any failure, and writes out/gpu-report.md. Without a GPU it goes as far as it can.
gpu-report: $(VENV)/.dev-installed
	-if command -v nvidia-smi > /dev/null; then $(BIN)/pip install --quiet -c constraints.txt -e ".[gpu]"; fi
	$(BIN)/python -m benchmarks.gpu_report $(ARGS)

# Builds the CPU image on a debootstrap base and runs the demo in it. Needs root, buildah and debootstrap.
test-image:
	docker/test-cpu-image.sh

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	git ls-files '*.cpp' '*.cu' '*.cuh' '*.h' '*.hpp' | xargs $(BIN)/clang-format --dry-run -Werror

format: $(VENV)/.dev-installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	git ls-files '*.cpp' '*.cu' '*.cuh' '*.h' '*.hpp' | xargs $(BIN)/clang-format -i

schemas: $(VENV)/.installed
	for name in recipe suite manifest; do $(BIN)/trt-pipeline schema $$name > docs/$$name.schema.json; done

clean:
	rm -rf .venv* out build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e .
	@touch $@

$(VENV)/.dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	@# The tests read only its protobuf schema, and its own pins would hold ml_dtypes back.
	$(BIN)/pip install --quiet -c constraints.txt --no-deps tritonclient
	@touch $@ $(VENV)/.installed
