# Every target sets up what it needs: .venv from requirements.lock, and Kubernetes programs in ~/.cache/deskfit.

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# KUBERNETES=1.30.3 runs every control plane at that version.
export DESKFIT_KUBERNETES := $(or $(KUBERNETES),$(DESKFIT_KUBERNETES))

.PHONY: help install test lint demo image bench differential histories reseats rushes compare lock schemas

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

install: $(INSTALLED) ## Put deskfit and the development tools into .venv

# Some test ids print a set, and every process has to collect the same ids.
test: lint ## Run the linter, the type checker, the import contracts and every test, JOBS files at a time
	@$(BIN)/python -m compileall -q app  # or each process that a test starts may compile it again
	PYTHONHASHSEED=1 $(BIN)/pytest --numprocesses $(or $(JOBS),3) --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED) ## Run the static checks alone
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(INSTALLED) ## Show deskfit on a real control plane; KEEP=1 leaves it running
	@$(BIN)/python -m testbed.demo $(if $(filter-out 0,$(KEEP)),--keep)

image: $(INSTALLED) ## Build the image, run it with no capabilities and send it reviews; ENGINE=docker or buildah
	$(BIN)/python -m testbed.image $(if $(ENGINE),--engine $(ENGINE))

bench: $(INSTALLED) ## Measure speed and memory; PARTS=live uses the real API server, NODES sets the size
	$(BIN)/python -u -m bench $(PARTS) --nodes $(or $(NODES),5000)

differential: $(INSTALLED) ## Compare with the real scheduler on CASES random clusters, from SEED on
	$(BIN)/python -m tests.differential.run --cases $(or $(CASES),500) --seed $(or $(SEED),0)

histories: $(INSTALLED) ## Play CASES random histories through the real webhook and scheduler, from SEED on
	$(BIN)/python -m tests.history.run --cases $(or $(CASES),300) --seed $(or $(SEED),0)

reseats: $(INSTALLED) ## Play CASES random days with more desktops than seats through the chart, from SEED on
	$(BIN)/python -m tests.reseat.run --cases $(or $(CASES),200) --seed $(or $(SEED),0)

rushes: $(INSTALLED) ## Compare plan with the real scheduler on CASES random rushes and drains, from SEED on
	$(BIN)/python -m tests.differential.run_rushes --cases $(or $(CASES),200) --seed $(or $(SEED),0)

compare: $(INSTALLED) ## Compare the commands' output with that of the commit BASE, on recorded cases and CASES seeds
	$(BIN)/python -m tests.compare.run --base $(or $(BASE),HEAD) --seeds $(or $(CASES),200)

schemas: $(INSTALLED) ## Write the CRDs and the editors' schemas from the models
	$(BIN)/python schemas/generate.py

lock: $(INSTALLED) ## Pin what pyproject.toml asks for; UPGRADE=1 also moves the existing pins
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --quiet --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.lock $(if $(filter-out 0,$(UPGRADE)),--upgrade)

$(INSTALLED): requirements.lock pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("deskfit needs Python 3.11 or later; name one with PYTHON=...")'
	$(PYTHON) -m venv .venv
