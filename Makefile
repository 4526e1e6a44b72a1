# Needs Python 3.10+ with its headers, a C compiler and make. On a ROS 2 machine, use colcon instead.
# The Python in .python-version is the newest that has rclpy wheels. A sourced ROS needs its own.
PREFERRED := $(if $(ROS_DISTRO),,$(shell command -v python$$(cat .python-version)))
PYTHON ?= $(or $(PREFERRED),python3)
VENV ?= .venv
RUN := $(VENV)/bin/python
# The benchmarks and the training share test/support with the tests.
TOOL := PYTHONPATH="$(CURDIR)/test:$$PYTHONPATH" $(RUN)
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
CORPUS = --negatives $(NEGATIVES) $(SCENES)

.PHONY: build demo live test lint bench soak weights ablation

# This does nothing unless the detector's source has changed.
build: $(VENV)/.ready
	$(RUN) setup.py --quiet build_ext --inplace

demo: build
	$(RUN) -m ball_detector demo

live: build
	$(RUN) -m ball_detector live

# Many tests only wait for their nodes, so several run at once. Bytecode starts each node sooner.
test: build
	$(RUN) -m compileall -q ball_detector
	$(RUN) -m pytest --numprocesses 4 --maxschedchunk 1

lint: $(VENV)/.ready
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

# SCENES="directory ..." measures labelled directories instead of the rendered scenes and the node.
# A comma joins directories that share images or a location, so that they are held out together.
# With NEGATIVES=directory of ball-free photos, it also cross-validates the classifier.
bench: build
	$(ONE_THREAD) $(TOOL) -m benchmarks.speed $(SCENES)
ifdef SCENES
	$(ONE_THREAD) $(TOOL) -m benchmarks.calibration $(SCENES)
	$(if $(NEGATIVES),$(ONE_THREAD) $(TOOL) -m training.fit_classifier --cross-validate $(CORPUS))
else
	$(ONE_THREAD) $(TOOL) -m benchmarks.precision $(CAMERAS)
	$(TOOL) -m benchmarks.node
	$(TOOL) -m benchmarks.swap
	$(TOOL) -m benchmarks.evaluate
	$(TOOL) -m benchmarks.web
	$(ONE_THREAD) $(TOOL) -m benchmarks.ground
endif

soak: build
	$(TOOL) -m benchmarks.soak
	$(TOOL) -m benchmarks.web 10

# These take SCENES and NEGATIVES. The first trains the classifier, and the second varies each constant.
weights: build
	$(ONE_THREAD) $(TOOL) -m training.fit_classifier --write $(CORPUS)

ablation: build
	$(ONE_THREAD) $(TOOL) -m training.ablation $(CORPUS)

$(VENV)/.ready: setup.py requirements-dev.txt requirements-ros.txt
	$(PYTHON) -m venv $(VENV)
	$(RUN) -m pip install --quiet --upgrade pip
	$(RUN) -m pip install --quiet -r requirements-dev.txt
	@if $(RUN) -c 'import rclpy' 2>/dev/null; then echo "Using the rclpy that is already there."; \
	elif ! $(RUN) -m pip install --quiet --only-binary :all: --dry-run ros-rclpy --no-deps 2>/dev/null; then \
		echo "There are no rclpy wheels for this machine, so only the ROS-free part will run."; \
	else $(RUN) -m pip install --quiet -r requirements-ros.txt; fi
	touch $@
