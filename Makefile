VERSION := $(shell cat .python-version)
CHECK_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")'
PYTHON ?= $(shell for python in python$(VERSION) python3 python "$$(uv python find $(VERSION) 2>/dev/null)"; do \
	"$$python" $(CHECK_VERSION) 2>/dev/null && echo "$$python" && break; done)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: setup demo test

setup: .venv/.ready

.venv/.ready: requirements.txt pyproject.toml .python-version
	@"$(PYTHON)" $(CHECK_VERSION) 2>/dev/null || { echo "TensorFlow needs Python $(VERSION): get it with 'uv python install $(VERSION)' or from python.org, and run make again."; exit 1; }
	$(BIN)/python $(CHECK_VERSION) 2>/dev/null || "$(PYTHON)" -m venv --clear .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

demo: setup
	$(BIN)/python train.py --fusion=feature

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest -n 2 --dist loadfile
