PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: run test test-quick golden benchmark

run: .venv/installed
	$(BIN)/viewlab $(ARGS)

test: .venv/installed-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(PYTEST) $(ARGS)

test-quick: .venv/installed-extras
	$(PYTEST) tests/unit $(ARGS)

golden: .venv/installed-extras
	PYTHONPATH=tests $(BIN)/python -m golden

benchmark: .venv/installed-extras
	$(BIN)/python -m benchmarks $(ARGS)

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/installed: requirements.txt pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -m pip install -r requirements.txt
	touch $@

.venv/installed-extras: requirements-dev.txt .venv/installed
	$(BIN)/python -m pip install -r requirements-dev.txt
	touch $@
