# Each target first installs what it lacks: .venv with the pinned packages, and programs such as Redis.
PYTHON ?= python3
BIN := .venv/bin
# Many tests wait for a server, so there are more processes than a small machine has cores.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist worksteal
TOOLS := $(CURDIR)/.tools
export PATH := $(CURDIR)/$(BIN):$(PATH):$(TOOLS)/redis-server/bin:$(TOOLS)/docker-compose/bin:$(TOOLS)/promtool/usr/bin

.PHONY: help demo up test quick lint docs chaos bench redis engine

help: ## List the targets
	@awk -F ':.*## ' 'NF == 2 {printf "make %-6s %s\n", $$1, $$2}' Makefile

demo: .venv/with-run ## Run the service on made-up data that drifts
	@scripts/provide redis-server || true
	@$(BIN)/streamlr demo $(ARGS)

up: .venv/with-run $(if $(STREAMLR_REDIS_URL),,redis) ## Run the service, and keep its data
	@$(BIN)/streamlr up $(ARGS)

test: lint redis engine ## Run every check and test
	@for program in chromium promtool docker-compose; do \
		scripts/provide $$program || echo "The tests that need $$program will be skipped."; \
	done
	$(PYTEST) $(ARGS)

quick: redis engine ## Run only the doctests and the tests of the engine and the worker
	$(PYTEST) streamlr tests/engine tests/formats tests/worker $(ARGS)

lint: .venv/with-test ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/with-docs ## Generate the reference, as site/index.html
	$(BIN)/typer scripts/reference/commands.py utils docs --name streamlr --title "Command line" \
		--output docs/reference/cli.md
	$(BIN)/zensical build --clean --strict

chaos: .venv/with-test redis ## Count observations under hundreds of random faults
	$(BIN)/python -m tests.faults.chaos $(ARGS)

bench: .venv/with-test .venv/with-bench redis ## Time every interface beside its peer
	$(BIN)/python -m benchmarks $(ARGS)

redis:
	@scripts/provide redis-server

engine: .venv/with-test  # compiled once here, not once in each test process
	@$(BIN)/python -c 'from streamlr import Worker'

.venv/created: .python-version
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "streamlr needs Python 3.15 or later: make PYTHON=python3.15 ...")'
	$(PYTHON) -m venv --clear .venv
	@touch $@

.venv/with-%: pyproject.toml constraints.txt .venv/created
	@echo "Installing streamlr and its pinned $* packages into .venv"
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt \
		--only-binary :all: --editable '.$(if $(filter-out run,$*),[$*])' \
		|| { echo "Installing failed. Packages are never compiled, so each one in constraints.txt" \
			"needs a wheel for $$($(BIN)/python -V) on this platform." >&2; exit 1; }
	@touch $@
