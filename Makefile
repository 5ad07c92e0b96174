PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
VENV ?= .venv
# Where a new environment gets torch: pypi, cpu (the build without CUDA), or installed (the one that PYTHON has).
TORCH ?= pypi
BIN := $(VENV)/bin
# Not its script, which is elsewhere if it came with an installed torch.
PYTEST := $(BIN)/python -m pytest
INSTALLED := $(VENV)/.installed
READY := $(VENV)/.ready
PINNED_TORCH := torch==2.13.0
TORCHRUN := $(BIN)/python -m pyboost.torchrun
TRITON_VERSION ?= 3.7.1
TRITON := $(VENV)/triton-$(TRITON_VERSION)
CPP := $(wildcard */*/*.cpp */*/*.h devices/cpu/hooks/*.cpp devices/cpu/hooks/*.h)
FIRST_HALF := tests/boost tests/cli tests/device tests/distributed
HALVES ?= first-half second-half
SWEEPS ?= sweep
BENCHMARKS ?= boost dispatch small_ops import_time middle large gpu fallback enabling primitives launches npusim \
	slow_calls comm comm_watch ranks

.PHONY: setup core demo test first-half second-half test-versions test-triton test-gpu test-channels sweep shake
.PHONY: lint generate bench bench-mindspore soak

setup: $(READY) core

$(VENV)/.torch:
ifeq ($(TORCH),pypi)
	@echo "This installs $(PINNED_TORCH) into $(VENV). On Linux that is several GB, nearly all of it CUDA libraries."
	@echo "For the CPU build, which is all that pyboost needs, press Ctrl-C and add TORCH=cpu to the command."
	@echo "To use the torch that $(PYTHON) already has, add TORCH=installed."
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(PINNED_TORCH)
else ifeq ($(TORCH),cpu)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(PINNED_TORCH) --index-url https://download.pytorch.org/whl/cpu
else ifeq ($(TORCH),installed)
	@$(PYTHON) -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch") and "$(PYTHON) has no torch")'
	$(PYTHON) -m venv $(VENV)
	@# --system-site-packages would miss a torch that is itself in a virtual environment.
	$(PYTHON) -c 'import os, torch; print(os.path.dirname(torch.__path__[0]))' \
		>"$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/installed-torch.pth"
else
	$(error TORCH is '$(TORCH)', but must be pypi, cpu or installed)
endif
	touch $@

$(INSTALLED): $(VENV)/.torch pyproject.toml
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q pyboost customize devices dispatcher
	touch $@

$(READY): $(INSTALLED)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

core: $(INSTALLED)
	@$(BIN)/pyboost build || echo "Going on without the compiled core: everything works, but more slowly."

demo: core
	@$(BIN)/pyboost devices cpu | grep '^core'
	OMP_NUM_THREADS=1 $(TORCHRUN) --nproc-per-node 2 examples/demo.py

test: setup
	@echo "Running the tests in two halves at once. Each reports when it ends, within five minutes."
	@$(MAKE) --no-print-directory --jobs 2 $(if $(filter output-sync,$(.FEATURES)),--output-sync) first-half second-half

first-half:
	$(PYTEST) -q $(SELECT) $(FIRST_HALF)

second-half:
	$(PYTEST) -q $(SELECT) $(addprefix --ignore ,$(FIRST_HALF))

# Each pair takes several GB, so .ci/run leaves this out.
test-versions:
	$(call test-with,$(OLDEST_PYTHON),2.10.0)
	$(call test-with,$(PYTHON),2.14.1)

define test-with
	$(1) -m venv $(VENV)-$(2)
	$(VENV)-$(2)/bin/pip install --quiet torch==$(2) --editable ".[test]"
	$(VENV)-$(2)/bin/pyboost build
	$(VENV)-$(2)/bin/pytest -q
	$(VENV)-$(2)/bin/pyboost check npusim
endef

# Triton has a folder of its own, since torch behaves differently once it can import it.
$(TRITON): | $(READY)
	$(BIN)/pip install --quiet --no-deps --target $@ triton==$(TRITON_VERSION)

# Without conftest.py, which hides the GPU and enables npusim.
test-triton: setup $(TRITON)
	PYTHONPATH=$(TRITON) TRITON_INTERPRET=1 $(PYTEST) -q --noconftest -m triton tests/gpu/test_kernels.py
	PYTHONPATH=$(TRITON) $(PYTEST) -q --noconftest -m triton tests/gpu/test_compilation.py

test-gpu: setup
	PYBOOST_TRITON=1 $(PYTEST) -q -rs --noconftest -m gpu tests/gpu

# Every distributed test, with all the checked groups on one channel and then on the other.
test-channels: setup
	PYBOOST_SHARED_MEMORY=0 $(PYTEST) -q $(SELECT) tests/distributed
	PYBOOST_SHARED_MEMORY=1 $(PYTEST) -q $(SELECT) tests/distributed

sweep: setup
	@$(MAKE) --no-print-directory $(HALVES) SELECT='-m "$(SWEEPS)"'

shake: setup
	$(PYTEST) -q -m "ranks and not sweep" --ranks-shake tests/distributed

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CPP)
	$(BIN)/mypy --strict -p pyboost
	$(BIN)/mypy --strict -m cli_pyboost -m pytest_pyboost -m torch_pyboost

generate: $(READY)
	$(BIN)/python docs/generate.py

bench: setup
	@for name in $(BENCHMARKS); do echo "## $$name"; $(BIN)/python benchmarks/$$name.py || exit 1; done

soak: $(READY)
	$(BIN)/python benchmarks/comm_soak.py
	$(BIN)/python benchmarks/comm_soak.py --backend
	PYBOOST_SHARED_MEMORY=0 $(BIN)/python benchmarks/comm_soak.py --backend

# MindSpore gets an environment of its own, with torch beside it so that both are timed in one process.
bench-mindspore:
	$(PYTHON) -m venv $(VENV)-mindspore
	$(VENV)-mindspore/bin/pip install --quiet $(PINNED_TORCH) mindspore==2.10.0 'numpy<2' --editable .
	$(VENV)-mindspore/bin/pyboost build
	$(VENV)-mindspore/bin/python benchmarks/versus_mindspore.py
