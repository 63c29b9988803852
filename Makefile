PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# `make run` installs the cuda extra only where there is an NVIDIA driver for it to use.
HAS_DRIVER = $(shell $(PYTHON) -c "import ctypes; ctypes.CDLL('libcuda.so.1')" 2>/dev/null && echo 1)

NATIVE_SOURCES := $(shell find pysdnn -name '*.[ch]' -o -name '*.pyx' -o -name '*.px[di]')
CYTHON_MODULES := $(subst /,.,$(basename $(filter %.pyx,$(NATIVE_SOURCES))))
BUILD_FILES := setup.py pyproject.toml $(wildcard tools/packaging/*.*)

.PHONY: run test test-cuda12 bench lint check-c check-wheel sanitize clean

run: $(VENV)/built
	@$(if $(HAS_DRIVER),$(MAKE) --no-print-directory -s $(VENV)/extra-cuda)
	@$(BIN)/pysdnn challenge $(ARGS)

test: $(VENV)/built $(VENV)/extra-test
	$(BIN)/pytest -m 'not wheel' $(ARGS)

# The oldest of everything that the cuda12 extra allows: bindings, NVRTC, driver and GPU.
CUDA12 := build/cuda12
CUDA12_TESTS ?= tests/gpu -k 'not (test_backend or test_tiles or test_convolution or test_training \
	or test_no_spills and not 60)'

test-cuda12: $(VENV)/built $(CUDA12)/installed
	STANDIN_VERSION=12040 STANDIN_ARCHITECTURE=60 $(CUDA12)/bin/python -m pytest $(CUDA12_TESTS) $(ARGS)

bench: $(VENV)/built $(VENV)/extra-bench
	@mkdir -p build && rm -rf build/pruned
	$(BIN)/pytest bench --benchmark-json=build/bench.json --benchmark-quiet $(ARGS)

lint: $(VENV)/built $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/stubtest --mypy-config-file=tests/stubs/mypy.ini --allowlist=tests/stubs/allowlist.txt \
		--ignore-unused-allowlist $(CYTHON_MODULES)

# The C core with no Python: warnings as errors, the sanitizers, and NEON under emulation.
check-c:
	$(MAKE) --jobs=1 -C tests/c

# The wheel, built from the sdist, and the C library, built by CMake. ARGS=--large installs every way.
check-wheel: $(VENV)/built $(VENV)/extra-test
	$(BIN)/pytest -m wheel tests/packaging $(ARGS)

# The GPU tests, on kernels and a stand-in driver that are built with ASan and UBSan. It leaves
# out those that load PyTorch, run long or only ask about the driver, which launch no other kernel.
NOT_SANITIZED := fssl or test_discovery or test_compiler or removing_a_wait or fifty_times \
	or (many_windows and 100) or (larger_than_device_memory and False) or test_misuse \
	or (test_self_check and not launches_every_kernel)

sanitize: $(VENV)/built $(VENV)/extra-test
	PYTHON=$(BIN)/python tools/emulate --sanitize $(BIN)/pytest -m gpu --capture=sys \
		--ignore=tests/importers --ignore=tests/torch --ignore=tests/cli \
		--ignore-glob='*pytorch.py' -k 'not ($(NOT_SANITIZED))' $(ARGS)

clean:
	rm -rf build $(VENV) *.egg-info pysdnn/*/*.so pysdnn/lib examples/*/build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# An editable install, so that the extensions are built in place and rebuilt only when they change.
$(VENV)/built: $(BUILD_FILES) $(NATIVE_SOURCES) | $(BIN)/python
	PYTHONWARNINGS="ignore:Editable installation" $(BIN)/python -m pip install --quiet --editable .
	@touch $@

# It finds the package, and the extensions that were built in place, through a path file.
$(CUDA12)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(CUDA12)
	$(CUDA12)/bin/python tools/list_extra.py cuda12 > $@.txt
	$(CUDA12)/bin/python -m pip install --quiet --requirement $@.txt \
		cuda-bindings==12.9.4 'nvidia-cuda-nvrtc-cu12==12.4.*' 'nvidia-cuda-runtime-cu12==12.4.*' \
		numpy scipy safetensors threadpoolctl tqdm hypothesis pytest
	pwd > "$$($(CUDA12)/bin/python -c 'import site; print(site.getsitepackages()[0])')/pysdnn.pth"
	@touch $@

# mypy reads the types of the optional dependencies, which the test extra installs.
$(VENV)/extra-lint: | $(VENV)/extra-test

# Installing `.[extra]` would build the package again, so install only what the extra lists.
$(VENV)/extra-%: pyproject.toml | $(VENV)/built
	$(BIN)/python tools/list_extra.py $* > $@.txt
	$(BIN)/python -m pip install --quiet --requirement $@.txt
	@touch $@
