# A development environment with real ROS 2 from wheels. Needs Python 3.11 to 3.13, on x86-64, and a C++ compiler.
PYTHON ?= python3
BIN := .venv/bin
INTERFACES := $(wildcard goalflow_ros/messages/definitions/*/*/*)
SOURCES := $(shell find goalflow_ros -name '*.py')

# The wheels must not be mixed with a sourced ROS installation.
unexport PYTHONPATH LD_LIBRARY_PATH AMENT_PREFIX_PATH CMAKE_PREFIX_PATH _ROS_WHEELS_BOOTSTRAP_COMPLETE
export ROS_AUTOMATIC_DISCOVERY_RANGE := LOCALHOST
# Container images often set this, and every pytest process would then compile all test modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-jazzy test-gpu lint model

setup: .venv/.interfaces .venv/.kernels

demo: setup
	$(BIN)/goalflow demo

# One thread per worker, since idle OpenMP threads busy-wait. Huge pages save page faults on the released model's tensors.
PYTEST := OMP_NUM_THREADS=1 THP_MEM_ALLOC_ENABLE=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Live nodes have timeouts, so their tests do not run beside the CPU-bound ones. Each worker has its own ROS domain.
test: setup
	$(PYTEST) -m "not ros"
	$(PYTEST) -m ros

# The nodes on Jazzy's wheels and NumPy 1. PYTHON=python3.10 adds Humble's Python, and TESTS= runs every test.
TESTS ?= test/ros test/carla_bridge test/inputs test/maps test/supervision
test-jazzy: .venv-jazzy/.interfaces .venv-jazzy/.kernels
	.venv-jazzy/bin/pytest $(TESTS)

# Runs in PYTHON's own environment: the core dependencies with a CUDA build of torch, and the test extra.
test-gpu:
	$(PYTHON) -m goalflow_ros.cli bench --device cuda
	$(PYTHON) -m pytest -m gpu test/model/test_device.py test/model/test_gpu.py test/model/test_released.py

lint: .venv/.interfaces
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Trains the shipped model again. Each round starts from the one before, and adds episodes.
TRAIN := $(BIN)/goalflow train --data out/episodes
model: setup
	$(TRAIN) --out out/round1 --episodes 400 --steps 5000
	$(TRAIN) --out out/round2 --episodes 850 --steps 5000 --start out/round1
	$(TRAIN) --out out/round3 --episodes 1200 --steps 12000 --start out/round2
	$(TRAIN) --out out/round4 --episodes 1560 --steps 5000 --start out/round3 --learning-rate 0.0015
	$(TRAIN) --out out/round5 --episodes 1980 --steps 12000 --start out/round4 --learning-rate 0.0015
	$(TRAIN) --out out/round6 --episodes 2250 --steps 9000 --start out/round5 --learning-rate 0.001
	$(TRAIN) --out out/compact --episodes 1000 --steps 26000 --start out/round6 --lanes

.venv/.packages: requirements.txt setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --requirement requirements.txt
	$(BIN)/pip install --no-deps --no-build-isolation --use-pep517 --editable .
	touch $@

.venv-jazzy/.packages: requirements-jazzy.txt setup.py
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --requirement requirements-jazzy.txt
	touch $@

%/.interfaces: %/.packages tools/build_interfaces.py $(INTERFACES)
	$*/bin/python tools/build_interfaces.py
	touch $@

%/.kernels: %/.packages $(SOURCES)
	$*/bin/python -m goalflow_ros.cli compile
	touch $@
