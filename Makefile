# Every target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
KUBERNETES ?= 1.34.3
VENV := .venv-$(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
BIN := $(VENV)/bin

export DAEMONSETJOB_SANDBOX_KUBERNETES := $(KUBERNETES)

.PHONY: demo test test-e2e test-nodes test-builds test-benchmarks lint docs crds types bench clean

demo: $(VENV)/.sandbox
	$(BIN)/daemonsetjob demo $(ARGS)

# Fewer garbage collections take a sixth off the control planes' CPU.
test test-e2e: export GOGC := 400

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 3 --dist worksteal --ignore tests/e2e --ignore tests/charts $(ARGS)

test-e2e: $(VENV)/.dev
	$(BIN)/pytest -q -n 4 --dist worksteal tests/e2e tests/charts $(ARGS)

# In the files' own order, the image is built while the other tests run.
test-nodes: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder tests/nodes $(ARGS)

test-builds: $(VENV)/.dev
	$(BIN)/pytest -q tests/builds $(ARGS)

test-benchmarks: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal tests/benchmarks $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

# Each file begins with `---`, because Helm 3's `show crds` puts nothing between them.
crds: $(VENV)/.dev
	{ echo ---; $(BIN)/daemonsetjob crd | sed '/^---$$/,$$d'; } > charts/daemonsetjob/crds/daemonsetjobs.yaml
	$(BIN)/daemonsetjob crd | sed -n '/^---$$/,$$p' > charts/daemonsetjob/crds/daemonsetjobreports.yaml

types: $(VENV)/.dev
	$(BIN)/python scripts/generate_kubetypes.py
	$(BIN)/ruff format --quiet kubetypes

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf site .venv-* .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

# One stamp for each extra of pyproject.toml.
$(VENV)/.sandbox $(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
