PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n auto --dist worksteal
export PATH := $(CURDIR)/$(BIN):$(PATH)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick coverage lint lock

demo: .venv/.demo  ## Gate the example application
	$(BIN)/raghelm run --config examples/handbook/raghelm.yaml --mode demo

test: lint  ## Lint, check types and run the tests
	$(PYTEST)

test-quick: .venv/.dev  ## Run the tests that are not marked slow
	$(PYTEST) -m "not slow"

coverage: .venv/.dev  ## List the branches of the verdict's code that no test takes
	$(PYTEST) --cov-branch --cov-report term-missing:skip-covered \
	  $(addprefix --cov=raghelm_action/,gate evidence metrics)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

LOCK := uv pip compile pyproject.toml --quiet --upgrade --universal --python-version $(file < .python-version) --generate-hashes --no-header
# onnxruntime has no build for Python 3.15 yet. Only opt-in tests need it.
ONNX_WHERE_BUILT := onnxruntime; python_version < '3.15'
lock:  ## Pin the dependencies again; needs uv
	$(LOCK) --extra documents --extra pii -o requirements/runtime.txt
	echo uv | uv pip compile - --quiet --upgrade --universal --generate-hashes --no-header --no-annotate -o requirements/uv.txt
	echo pyarrow | uv pip compile - --quiet --upgrade --universal --generate-hashes --no-header --no-annotate -o requirements/parquet.txt
	$(LOCK) --group build --extra store --extra postgres -o requirements/store.txt
	echo "$(ONNX_WHERE_BUILT)" | $(LOCK) --group build --group dev --all-extras --overrides - -o requirements/dev.txt

# The locks are complete, and without --no-deps an older pip refuses their extras.
define install
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --no-compile --require-hashes -r $<
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
endef

.venv/.demo: requirements/store.txt pyproject.toml
	$(install)

.venv/.dev: requirements/dev.txt pyproject.toml
	$(install)

-include tests/github/platform.mk
-include tests/targets/frameworks.mk
