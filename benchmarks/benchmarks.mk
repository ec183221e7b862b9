.PHONY: bench bench-reference bench-store gpu-check gpu-speed planned-runs results

BENCH_RUN := runs/bench/run.json

# Choose benchmarks with, for example, `make bench BENCH_ARGS="-k pairwise"`.
bench: install
	mkdir -p runs/bench
	$(BIN)/pytest benchmarks -q --benchmark-quiet --benchmark-json=$(BENCH_RUN) $(BENCH_ARGS)
	$(BIN)/python -m benchmarks.plot $(BENCH_RUN) runs/bench/pairwise.png
	$(BIN)/python -m benchmarks.compare $(BENCH_RUN)

# REFERENCE is your own checkout of Kaixhin/Rainbow, which needs opencv-python-headless.
bench-reference: install
	@test -f "$(REFERENCE)/agent.py" || { echo "Set REFERENCE to a checkout of Kaixhin/Rainbow"; exit 1; }
	mkdir -p runs/bench
	REFERENCE="$(REFERENCE)" $(BIN)/pytest benchmarks/test_reference.py -q --benchmark-quiet --benchmark-json=$(BENCH_RUN)
	$(BIN)/python -m benchmarks.compare $(BENCH_RUN)

# Makes the last `make bench` the stored ratios for this hardware, and the plot in docs/kernels.md.
bench-store: install
	$(BIN)/python -m benchmarks.compare $(BENCH_RUN) --store
	$(BIN)/python -m benchmarks.plot $(BENCH_RUN) benchmarks/results/pairwise.png

gpu-check: install
	mkdir -p runs
	$(BIN)/python -m benchmarks.gpu_check runs/gpu-check.json

gpu-speed: install
	mkdir -p runs
	$(BIN)/python -m benchmarks.gpu_speed runs/gpu-speed.json

MINUTES ?= 20
planned-runs: install
	$(BIN)/python -m benchmarks.run_planned --minutes $(MINUTES)

# Redraws the learning results in the README and docs/results.md from benchmarks/results/*.csv.
results: install
	$(BIN)/python -m benchmarks.draw_results
