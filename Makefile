PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo docs test test-all test-data test-install test-oldest lint format simulate benchmark

demo: $(VENV)/.core
	@mkdir -p build
	$(BIN)/calibrant report examples/digits.csv --html build/demo.html --plot build/demo.png

# The manual as a site, in build/site. A broken link or a page outside the navigation fails the build.
docs: $(VENV)/.docs
	$(BIN)/mkdocs build

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m "not frameworks and not real_data and not install"

# The tests that need PyTorch and the other large extras. None may be skipped.
test-all: test $(VENV)/.frameworks
	$(BIN)/pytest -q -m "frameworks and not real_data"

# Published figures, from the real predictions in the folder DATA.
test-data: $(VENV)/.test
	CALIBRANT_DATA="$(DATA)" $(BIN)/pytest -q -m real_data

# A built wheel and a git URL, each in a clean environment.
test-install: $(VENV)/.test
	$(BIN)/pytest -q -m install

# The light tests, with each dependency at the oldest version that pyproject.toml allows.
test-oldest:
	@mkdir -p build
	sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml > build/oldest.txt
	$(MAKE) test VENV=build/oldest LIMITS="-c build/oldest.txt"

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

simulate: $(VENV)/.core
	$(BIN)/python -m simulations

benchmark: $(VENV)/.frameworks $(VENV)/.benchmark
	$(BIN)/pip install -q --no-deps torchcp
	$(BIN)/python -m benchmarks

$(VENV)/.core: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q $(LIMITS) -e .
	@touch $@

# The tests are pinned to one PyTorch; users may have any.
$(VENV)/.frameworks: PINS = torch==2.13.0
$(VENV)/.%: $(VENV)/.core
	$(BIN)/pip install -q $(LIMITS) $(PINS) -e ".[$*]"
	@touch $@
