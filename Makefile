PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: run sandbox test browser lint docs bench chaos

run: $(READY)
	$(BIN)/corral demo $(ARGS)

sandbox: $(READY)
	$(BIN)/corral sandbox

test: $(READY) browser
	$(BIN)/pytest -n 2 $(ARGS)

# The UI is tested in the system's Chromium. Without root, Playwright fetches one of its own.
browser: $(READY)
	@command -v chromium || command -v chromium-browser || command -v google-chrome || \
	if [ "$$(id -u)" = 0 ]; then \
		apt-get -qq update && apt-get -qq install -y --no-install-recommends chromium fonts-dejavu-core; \
	else $(BIN)/playwright install chromium; fi

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python -m tests.reference

bench: $(READY)
	$(BIN)/python -m benchmarks.cluster $(ARGS)

chaos: $(READY)
	$(BIN)/python -m tests.chaos $(ARGS)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
