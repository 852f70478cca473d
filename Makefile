# Every target sets up what it needs in .venv, from the pinned versions in requirements.txt.
PYTHON ?= python3
BIN := .venv/bin
export UV_PYTHON_DOWNLOADS := never

.PHONY: install oracle-install bench-install bench smoke demo test test-slow lint reference pins

install: .venv/installed

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv==0.13.15

# Without compiled bytecode, each import of seqio can take three times as long.
.venv/installed: $(BIN)/uv pyproject.toml requirements.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--requirement requirements.txt --editable .
	touch $@

# torch lets the tests compare our networks with transformers, whose server also needs accelerate.
# Without torch, those tests skip.
oracle-install: install
	$(BIN)/python -m pip install --quiet torch==2.13.0 accelerate==1.16.0

bench-install: oracle-install
	$(BIN)/python -m pip install --quiet ctranslate2==4.9.4

bench: bench-install
	for name in decode generate train featurize grid vlm host_work accelerator; do \
		echo "== $$name" && $(BIN)/python tools/benchmarks/$$name.py || exit; \
	done

smoke: install
	$(BIN)/python tools/smoke.py

demo: install
	$(BIN)/crossvqa demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not slow"

test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python tools/write_reference.py

pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev --extra metrics pyproject.toml --output-file requirements.txt
