PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PEERS := .venv/peers

.PHONY: demo test lint wheel faults bench scale install

demo: $(INSTALLED)
	$(BIN)/python simulations/cxr_sequence.py

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy -p fedcl
	$(BIN)/mypy simulations
	$(BIN)/mypy benchmarks

wheel: $(INSTALLED)
	.ci/wheel

# In namespaces of its own, where it may cut links and fill disks without being root.
faults: $(INSTALLED)
	unshare --map-root-user --net --mount $(BIN)/python -m pytest -v --durations=0 tests/faults.py

bench: $(PEERS)
	PYTHONPATH=$(PEERS) $(BIN)/python -m benchmarks $(ONLY)

scale: $(INSTALLED)
	$(BIN)/python -m benchmarks.scale $(ONLY)

$(PEERS): benchmarks/peers.txt | $(INSTALLED)
	rm -rf $@ $@.partial
	$(BIN)/python -m pip install --quiet --no-deps --target $@.partial --requirement $<
	mv $@.partial $@

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
