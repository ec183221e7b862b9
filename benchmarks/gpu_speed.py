"""Measure the kernels and whole runs on a GPU, in under ten minutes.

Usage: python -m benchmarks.gpu_speed OUT.json
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks.compare import summarise
from rcrl_modules.report.runs import read_metrics

RECIPES = Path(__file__).parents[1] / "recipes"
ATARI_100K = 400_000  # Environment steps.
ATARI = ["rcrl_rainbow_atari.py", "task=ms_pacman", "log_every=1000", "learning_starts=400"]
WALKER = ["rcrl_sac_dmc.py", "task=walker-walk", "log_every=200", "learning_starts=100"]
COMMON = ["cudagraphs=true", "threads=1", "eval.episodes=1", "probe_steps=0"]
# Each command, and how many runs it makes.
RUNS = {
    "Atari": (ATARI, 1),
    "Atari, 16 at once": ([*ATARI, "seed=range(16)", "runs_per_gpu=16"], 16),
    "walker-walk": (WALKER, 1),
    "walker-walk, bf16": ([*WALKER, "precision=bf16"], 1),
}
MOST_SECONDS = 110  # For each command.
ENOUGH_ROWS = 5


def run_until(command: list[str], is_done: Callable[[], bool] = bool) -> None:
    """Ctrl-C then stops it, as a user would."""
    one_card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": one_card}
    with subprocess.Popen([sys.executable, *command], env=environment) as process:
        deadline = time.monotonic() + MOST_SECONDS
        while process.poll() is None and time.monotonic() < deadline and not is_done():
            time.sleep(0.5)
        process.send_signal(signal.SIGINT)


def learning_speeds(folder: Path, least_rows: int = 1) -> list[float]:
    """Each run's median, over the rows after the one in which its updates began."""
    runs = [read_metrics(path.parent) for path in sorted(folder.rglob("metrics.csv"))]
    later = [[row for row in rows if int(row["updates"])][1:] for rows in runs]
    speeds = [[float(row["env_steps_per_second"]) for row in rows] for rows in later]
    return [median(each) for each in speeds if len(each) >= least_rows]


def is_measured(folder: Path, runs: int) -> bool:
    return len(learning_speeds(folder, ENOUGH_ROWS)) == runs


def describe(name: str, speeds: list[float]) -> dict[str, float]:
    slowest = min(speeds, default=0)
    found = {"runs_measured": len(speeds), "env_steps_per_second": round(slowest, 1)}
    if speeds and name.startswith("Atari"):
        found["minutes_for_atari_100k"] = round(ATARI_100K / slowest / 60, 1)
    return found


def main(out: str) -> None:
    if not torch.cuda.is_available():
        sys.exit("gpu-speed needs a GPU, and torch.cuda.is_available() is False")
    card = torch.cuda.get_device_name()
    results: dict[str, Any] = {"card": card, "torch": torch.__version__}

    def save(name: str, figures: object) -> None:
        results[name] = figures
        Path(out).write_text(json.dumps(results, indent=1) + "\n")

    with tempfile.TemporaryDirectory() as folder:
        timings = Path(folder) / "kernels.json"
        chosen = ["-k", "cuda and (512 or 4096) and not eager", f"--benchmark-json={timings}"]
        run_until(["-m", "pytest", "benchmarks/test_pairwise.py", *chosen])
        text = timings.read_text() if timings.exists() else ""
        save("kernels", summarise(json.loads(text)).get(card) if text else None)
        for number, (name, ((script, *overrides), runs)) in enumerate(RUNS.items()):
            root = Path(folder) / f"runs{number}"
            command = [str(RECIPES / script), *overrides, *COMMON, f"output_root={root}"]
            run_until(command, partial(is_measured, root, runs))
            save(name, describe(name, learning_speeds(root)))
    print(Path(out).read_text())
    failed = [name for name, (_, runs) in RUNS.items() if results[name]["runs_measured"] < runs]
    if failed := failed + ["kernels"] * (not results["kernels"]):
        sys.exit(f"These failed, or were not measured in time: {'; '.join(failed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
