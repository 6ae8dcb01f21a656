# Needs only Python 3.11 or later. Everything is installed into $(VENV), at the versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
# Options for `truckroll demo` and for pytest, as in: make test ARGS="-k outbox"
ARGS ?=

# Without bytecode, each of the tests' many processes would compile all its imports again.
unexport PYTHONDONTWRITEBYTECODE

INSTALL = "$(VENV)/bin/python" -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test lint tools constraints

demo: $(VENV)/.installed
	@"$(VENV)/bin/truckroll" demo $(ARGS)

# Three workers keep two cores busy, since many tests wait for a server. A file's tests may share one, so they stay together.
test: $(VENV)/.installed-test
	"$(VENV)/bin/python" -m pytest -n 3 --dist loadfile $(ARGS)

lint: $(VENV)/.installed-lint
	"$(VENV)/bin/ruff" check .
	"$(VENV)/bin/ruff" format --check .
	"$(VENV)/bin/lint-imports" --no-cache --no-logo
	"$(VENV)/bin/mypy"

tools: $(VENV)/.installed-lint $(VENV)/.installed-test

# Pins the newest versions that pyproject.toml allows, for every platform and Python version. Needs uv.
constraints:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --upgrade --no-annotate \
		--custom-compile-command "make constraints" --output-file constraints.txt pyproject.toml

# The target is pip, because a `venv` that fails for want of ensurepip leaves all the other files behind.
$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("truckroll needs Python 3.11 or later; name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/.installed: pyproject.toml constraints.txt | $(VENV)/bin/pip
	@echo "Installing truckroll into $(VENV)" >&2
	@$(INSTALL) .
	@touch "$@"

$(VENV)/.installed-test: EXTRAS = test,peers,postgres
$(VENV)/.installed-lint: EXTRAS = lint,postgres
$(VENV)/.installed-test $(VENV)/.installed-lint: pyproject.toml constraints.txt | $(VENV)/bin/pip
	@echo "Installing truckroll[$(EXTRAS)] into $(VENV)" >&2
	@$(INSTALL) ".[$(EXTRAS)]" --no-compile
	@touch "$@"
