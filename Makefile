# Each target does its own set-up, so any of them can be the first command in a new clone.

PYTHON ?= python3.13
WORKERS ?= 3

BIN := .venv/bin
# The locks are complete, so pip has nothing to resolve.
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps

# Debian keeps mariadbd, pgbouncer, smtp-sink and sshd in /usr/sbin, which only root has on the PATH.
export PATH := $(CURDIR)/$(BIN):$(PATH):/usr/sbin
MAKEFLAGS += --no-print-directory

# $(call prepare,STAMP,PROGRAMS): pip and the system's package manager work side by side.
prepare = $(MAKE) --silent --jobs=2 $(1) programs PROGRAMS="$(2)"

.PHONY: help install demo test lint chaos bench programs

help:
	@echo "make install   build .venv, with daybook and airflow in .venv/bin"
	@echo "make demo      run Airflow, Postgres and an inbox with sample data; ONCE=1 sends, counts and stops"
	@echo "make test      run the tests; ARGS='tests/mail -x' goes to pytest"
	@echo "make lint      run Ruff, import-linter and mypy"
	@echo "make chaos     send through random faults, and count duplicates and losses"
	@echo "make bench     measure speed against other job queues"

install: .venv/installed

demo:
	@$(call prepare,.venv/installed,postgres pango)
	@exec $(BIN)/python -u -m demo $(if $(filter-out 0,$(ONCE)),--once)

test:
	@$(call prepare,.venv/installed-dev,postgres pango fonts pdftotext chromium redis-server mariadbd pgbouncer promtool sshd)
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

chaos:
	@$(call prepare,.venv/installed-dev,postgres)
	$(BIN)/python -m bench.chaos $(ARGS)

bench:
	@$(call prepare,.venv/installed-bench,postgres pango smtp-sink sshd)
	$(BIN)/python -m bench $(ARGS)

programs:
	@scripts/require $(PROGRAMS)

.venv/installed: requirements.txt pyproject.toml
	@command -v $(PYTHON) >/dev/null || { echo "Install Python 3.13, or name it: make PYTHON=/path/to/python" >&2; exit 1; }
	@echo "Building .venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(PIP_INSTALL) --requirement requirements.txt --editable .
	@touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
.venv/installed-bench: bench/requirements.txt .venv/installed-dev
.venv/installed-dev .venv/installed-bench:
	@echo "Adding $< to .venv"
	@$(PIP_INSTALL) --requirement $<
	@touch $@
