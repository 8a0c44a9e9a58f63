PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
UV := $(BIN)/uv pip install --quiet --python $(BIN)/python
TORCHES ?= 2.8.0 2.9.1 2.16.0
OLD_GIT := .cache/git-2.30
NEW_GIT := .cache/git-2.56
DEMO := .cache/demo
DEMO_BIN := $(abspath .venv-demo/bin)

.PHONY: demo test grpo oneccl new-git gits torches quick lint types speed evidence

demo: .venv-demo/.ready
	rm -rf $(DEMO)
	$(DEMO_BIN)/python -m tests.support.wheels verl==0.9.1 $(DEMO)
	git init --quiet $(DEMO)
	cd $(DEMO) && git add --all
	cd $(DEMO) && $(DEMO_BIN)/avgfix check verl; test $$? -eq 1
	cd $(DEMO) && $(DEMO_BIN)/avgfix apply verl
	cd $(DEMO) && git --no-pager diff
	cd $(DEMO) && $(DEMO_BIN)/avgfix check verl

# The backend that has xccl's rules needs g++.
test: $(VENV)/.test lint
	$(MAKE) --no-print-directory --jobs=2 types $(VENV)/.bytecode
	$(BIN)/pytest -n 2 --dist loadgroup -m "not (grpo or oneccl or large or new_git or old_git)"

# Ray runs in namespaces that have only loopback, so this needs root and iproute2.
grpo: $(VENV)/.test
	$(BIN)/pytest -m grpo

# Intel's own library, from PyPI. It runs in such namespaces too, and its shim needs g++.
oneccl: $(VENV)/.test
	$(BIN)/pytest -m oneccl

# reftable, and hooks in the configuration. These two targets need micromamba.
new-git: $(VENV)/.quick $(NEW_GIT)/bin/git
	PATH="$(abspath $(NEW_GIT))/bin:$$PATH" $(BIN)/pytest -m new_git

gits: $(VENV)/.quick $(OLD_GIT)/bin/git $(NEW_GIT)/bin/git
	PATH="$(abspath $(OLD_GIT))/bin:$$PATH" $(BIN)/pytest -q -n 2 tests/forks -m "not (new_git or settles)"
	PATH="$(abspath $(NEW_GIT))/bin:$$PATH" $(BIN)/pytest -q -n 2 tests/forks -m "not old_git"

# The oldest torch, the newest, and the one with the B60's fault, each in an environment of its own.
# Their CUDA builds take several GB.
torches: $(TORCHES:%=.venv-torch-%/.ready)
	for torch in $(TORCHES); do \
	  .venv-torch-$$torch/bin/pytest -q -n 2 --dist loadgroup tests/verify \
	    tests/analysis/test_torch_api.py tests/runtime --ignore tests/runtime/test_hook.py || exit 1; \
	done

# The edit loop: no torch, no wheels, no installs.
quick: lint
	$(BIN)/pytest -q -n 2 -m "not (slow or new_git or old_git)"

lint: $(VENV)/.quick
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: $(VENV)/.test
	$(BIN)/mypy

speed: $(VENV)/.benchmarks
	$(BIN)/pytest -q -m large
	$(BIN)/python -m benchmarks.wheels
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.environment
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.patched_copy
	$(BIN)/python -m benchmarks.hook
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.guard

evidence: $(VENV)/.benchmarks .venv-torch-2.8.0/.ready
	$(BIN)/uv pip install --quiet --python .venv-torch-2.8.0/bin/python torch==2.8.0 -r requirements/test.txt
	$(BIN)/python -m benchmarks.evidence

.cache/git-%/bin/git:
	micromamba create --quiet --yes --prefix $(abspath .cache/git-$*) --channel conda-forge git=$*

.venv-demo/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	$(DEMO_BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv-torch-%/.ready: $(VENV)/.test
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python \
	  torch==$* numpy --editable . -r requirements/quick.txt -r requirements/runtime.txt
	touch $@

$(VENV)/.quick: pyproject.toml requirements/quick.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable . -r requirements/quick.txt
	touch $@

# The tests import little of these large packages, so compiling all of them would be wasted.
$(VENV)/.test: $(VENV)/.quick $(addprefix requirements/,torch.txt uv.txt test.txt runtime.txt no-deps.txt)
	$(PIP) --no-compile -r requirements/torch.txt -r requirements/uv.txt
	$(UV) -r requirements/test.txt -r requirements/runtime.txt
	$(UV) --no-deps -r requirements/no-deps.txt
	touch $@

# Compiles only what the tests import of the large packages. `make test` does it on the core that mypy leaves free.
$(VENV)/.bytecode: $(VENV)/.test
	$(BIN)/python -m tests.support.warm_up
	touch $@

$(VENV)/.benchmarks: $(VENV)/.test requirements/benchmarks.txt
	$(UV) -r requirements/benchmarks.txt
	touch $@
