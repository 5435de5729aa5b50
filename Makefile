# The short ways in. Each target first says what is missing, and installs it.

BUILD ?= build
VENV := $(CURDIR)/.venv
PYTHON := $(VENV)/bin/python
JOBS ?= $(shell nproc)
DEMO := $(BUILD)/demo
FUZZ_PACKAGES := clang libclang-rt-dev libomp-dev
HEAD := /usr/share/mricron/templates/ch2.nii.gz
# cuboid finds the NVRTC wheel through VIRTUAL_ENV.
CTEST = VIRTUAL_ENV=$(VENV) ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure

.PHONY: all demo build-tests check test lint format clean configure
.NOTPARALLEL:

all: configure
	cmake --build $(BUILD) -j $(JOBS) --target cuboid run_engine

configure:
	@scripts/install_packages.sh
	CMAKE_GENERATOR=Ninja cmake -S . -B $(BUILD) -DCUBOID_PYTHON=$(PYTHON) $(CMAKE_FLAGS)

demo: all
	mkdir -p $(DEMO)
	$(BUILD)/bin/cuboid segment examples/demo/unet.onnx $(HEAD) -o $(DEMO)/labels.nii.gz \
	  --recipe examples/demo/recipe.json --preview $(DEMO)/preview.png

# The library compiles while the tools install. The Python package is configured only once nanobind is there.
build-tests: configure
	@cmake --build $(BUILD) -j $(JOBS) --target cuboid & library=$$!; \
	  scripts/install_python_tools.sh test && scripts/install_python_tools.sh triton .venv-triton; \
	  tools=$$?; wait $$library && exit $$tools
	$(MAKE) configure
	cmake --build $(BUILD) -j $(JOBS)

# A sample of each part's tests, in under a minute once built.
check: build-tests
	$(CTEST) -L quick

test: build-tests
	$(CTEST) -LE quick

# Each of these needs a whole build of its own, so `make test` leaves them out.
.PHONY: test-arm test-fuzz test-threads test-windows
test-fuzz: all
	@scripts/install_packages.sh $(FUZZ_PACKAGES)
	@scripts/install_python_tools.sh test
	VIRTUAL_ENV=$(VENV) CUBOID_BUILD=$(BUILD) $(PYTHON) -m pytest -q tests/fuzz/test_fuzz.py

test-arm:
	@scripts/install_packages.sh g++-aarch64-linux-gnu qemu-user
	@scripts/install_python_tools.sh demo
	scripts/fetch_arm_libraries.sh $(BUILD)-arm/root
	cmake --preset arm -B $(BUILD)-arm -DCUBOID_ARM_ROOT=$(abspath $(BUILD)-arm/root)
	cmake --build $(BUILD)-arm -j $(JOBS) --target cuboid test_cpu
	tests/cases/run_on_arm.sh $(BUILD)-arm

test-windows: build-tests
	@scripts/install_packages.sh g++-mingw-w64-x86-64-posix wine wine64
	cmake --preset windows -B $(BUILD)-windows
	cmake --build $(BUILD)-windows -j $(JOBS)
	VIRTUAL_ENV=$(VENV) CUBOID_BUILD=$(BUILD) $(PYTHON) -m pytest -q tests/windows

# ThreadSanitizer cannot start with the address randomisation of recent kernels.
test-threads:
	@scripts/install_packages.sh
	cmake --preset threads -B $(BUILD)-tsan
	cmake --build $(BUILD)-tsan -j $(JOBS) --target test_api
	setarch -R $(BUILD)-tsan/bin/test_api --gtest_filter='*ConcurrentContexts*'

# 15 minutes of CPU time for each reader of files. More: make fuzz FUZZ_FLAGS="--seconds 3600 onnx"
.PHONY: fuzz
fuzz: all
	@scripts/install_packages.sh $(FUZZ_PACKAGES)
	@scripts/install_python_tools.sh test
	VIRTUAL_ENV=$(VENV) $(PYTHON) tests/fuzz/campaign.py --build $(BUILD) $(FUZZ_FLAGS)

# Tarballs and wheels for other machines, in dist/. For one architecture: make dist ARCHES=x86_64
ARCHES ?= x86_64 aarch64
.PHONY: dist test-dist
dist:
	@scripts/install_packages.sh qemu-user
	DIST_WORK=$(BUILD)-dist JOBS=$(JOBS) packaging/make_dist.sh dist $(ARCHES)

test-dist: dist
	@scripts/install_python_tools.sh packages $(BUILD)-dist/tests
	DIST_WORK=$(BUILD)-dist $(BUILD)-dist/tests/bin/python -m pytest -q --confcutdir tests/dist tests/dist

# clang-tidy needs nanobind, and the headers that the build generates.
lint:
	@scripts/install_packages.sh
	@scripts/install_python_tools.sh lint
	$(MAKE) all
	PATH="$(VENV)/bin:$$PATH" scripts/lint.sh $(BUILD) $(JOBS)

format:
	@scripts/install_packages.sh
	@scripts/install_python_tools.sh lint
	git ls-files -z '*.c' '*.h' '*.cpp' '*.hpp' '*.cuh' | xargs -0 $(VENV)/bin/clang-format -i
	$(VENV)/bin/ruff format

clean:
	rm -rf $(BUILD) $(BUILD)-arm $(BUILD)-debug $(BUILD)-dist $(BUILD)-tsan $(BUILD)-windows
