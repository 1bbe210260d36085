# Each target sets up what it needs. The machine needs Python 3.11 or newer, make and gcc.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
# Many tests start cuwheel, pip or setuptools anew, which must not compile them each time.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/python -m compileall -q backend/src && PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -n auto --dist loadfile

.PHONY: wheel release quick test test-all test-gpu lint docs site toolkits benchmark clean

wheel: .venv/backend
	$(BIN)/cuwheel build --cuda 12,13 --install-toolkits -o dist

release: .venv/backend
	$(BIN)/cuwheel release $(ARGS)

quick: .venv/test toolkits
	unset CI; $(PYTEST) -m "not slow" @tests/quick.txt $(ARGS)

# With CI set, a test whose tool is missing would fail. This target leaves PyTorch out, so it must skip.
test: .venv/test toolkits
	unset CI; $(PYTEST) -m "not slow" $(ARGS)

test-all: .venv/test .venv/torch toolkits
	$(PYTEST) $(ARGS)

# Without a GPU every one of them would skip, and that would look like a pass.
test-gpu: .venv/test .venv/gpu toolkits
	nvidia-smi --list-gpus
	$(PYTEST) -m gpu $(ARGS)

lint: .venv/test .venv/lint .venv/torch-types
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PYTHONPATH=.venv/torch-types $(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the parts of the manual that come from the code.
docs: .venv/backend
	$(BIN)/python docs/generate.py

# The manual as a site, in site/. A broken link or a page that the navigation omits fails it.
site: .venv/docs
	$(BIN)/mkdocs build --strict

benchmark: .venv/benchmark toolkits
	$(BIN)/python benchmarks/build_speed.py $(ARGS)

toolkits: .venv/backend
	for major in 12 13; do \
	  $(BIN)/cuwheel doctor -C cuda=$$major -C archs=75 >/dev/null 2>&1 \
	    || $(BIN)/cuwheel toolkit install $$major || exit; \
	done

clean:
	rm -rf .venv .tools build dist site

.venv/backend: backend/pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) "pip>=25.1"
	$(PIP) --editable "./backend[release]"
	touch $@

# PyTorch alone, for mypy to read. It lies apart, so that `make test` still runs without it.
.venv/torch-types: pyproject.toml .venv/backend
	rm -rf $@
	$(PIP) --no-deps --no-compile --target $@ --group torch

.venv/test .venv/torch .venv/gpu .venv/lint .venv/docs .venv/benchmark: pyproject.toml .venv/backend
	$(PIP) --group $(@F)
	touch $@
