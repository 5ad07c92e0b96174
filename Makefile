PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
TORCHRUN := $(BIN)/torchrun --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1
BENCHMARKS ?= dispatch small_ops import_time large fallback npusim comm

.PHONY: setup demo test sweep lint generate bench bench-mindspore soak

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/python -m compileall -q pyboost customize devices dispatcher
	touch $@

demo: $(READY)
	OMP_NUM_THREADS=1 $(TORCHRUN) --nproc-per-node 2 examples/demo.py

test: $(READY)
	$(BIN)/pytest -q

sweep: $(READY)
	$(BIN)/pytest -q -m sweep

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p pyboost
	$(BIN)/mypy --strict -m pytest_pyboost -m torch_pyboost

generate: $(READY)
	$(BIN)/python docs/generate_ops.py

bench: $(READY)
	@for name in $(BENCHMARKS); do echo "## $$name"; $(BIN)/python benchmarks/$$name.py || exit 1; done

soak: $(READY)
	$(BIN)/python benchmarks/comm_soak.py
	$(BIN)/python benchmarks/comm_soak.py --backend

# MindSpore gets an environment of its own, with torch beside it so that both are timed in one process.
bench-mindspore:
	$(PYTHON) -m venv $(VENV)-mindspore
	$(VENV)-mindspore/bin/pip install --quiet torch==2.13.0 mindspore==2.10.0 'numpy<2' --editable .
	$(VENV)-mindspore/bin/python benchmarks/versus_mindspore.py
