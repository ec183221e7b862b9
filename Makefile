PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo/$(shell date +%Y%m%d-%H%M%S)

.PHONY: install test demo

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e ".[dev]"
	touch $@

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 LP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

demo: install
	LP_NUM_THREADS=1 $(BIN)/python recipes/rcrl_sac_dmc.py task=cartpole-swingup preset=cpu aux=spr threads=1 eval.episodes=2 run_dir=$(DEMO)
	$(BIN)/python recipes/evaluate.py $(DEMO) --episodes 3

include benchmarks/benchmarks.mk
