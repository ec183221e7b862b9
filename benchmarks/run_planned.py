"""Spend some minutes on the runs of results/planned.csv that are not yet reported.

Usage: python -m benchmarks.run_planned --minutes 20 --at-once 16

Each run is recorded as it finishes. When the time is up the others write a checkpoint, and the same
command goes on with them.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from csv import DictReader
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

import torch
from joblib import cpu_count

from benchmarks.record_runs import RESULTS, read_rows, record
from rcrl_modules.checks import SettingError, check_range
from rcrl_recipes.cli import short_errors
from rcrl_recipes.gpus import shared_gpus

TRAIN = Path(__file__).parents[1] / "recipes" / "train.py"
LEAST_SECONDS = 20  # With less time left, a run would do little but start.


class Planned(NamedTuple):
    method: str
    task: str
    seed: int
    overrides: str

    @property
    def folder(self) -> Path:
        return Path(*(re.sub(r"[^\w+-]+", "_", str(x)) for x in self[:3]))


def still_to_run(results: Path) -> list[Planned]:
    """By stage and then by seed, so that a comparison's methods keep level."""
    done = {
        (row["method"], row["task"], int(row["seed"])) for row in read_rows(results / "runs.csv")
    }
    runs = []
    for row in DictReader((results / "planned.csv").read_text(encoding="utf-8").splitlines()):
        first, last = map(int, row["seeds"].split(" to "))
        for seed in range(first, last + 1):
            overrides = row["overrides"].replace("{seed}", str(seed))
            runs.append((int(row["stage"]), Planned(row["method"], row["task"], seed, overrides)))
    runs.sort(key=lambda entry: (entry[0], entry[1].seed))
    return [run for _, run in runs if run[:3] not in done]


def train(run: Planned, root: Path, deadline: float, extra: list[str]) -> bool:
    """Says whether the run has finished."""
    if deadline - time.monotonic() < LEAST_SECONDS:
        return False
    (folder := root / run.folder).parent.mkdir(parents=True, exist_ok=True)
    settings = [f"task={run.task}", f"seed={run.seed}", *run.overrides.split(), *extra]
    settings += [f"run_dir={folder}", "resume=auto", "threads=1", "keep_checkpoints=false"]
    with (
        folder.with_suffix(".log").open("a") as log,
        subprocess.Popen(
            [sys.executable, TRAIN, *settings],
            stdout=log,
            stderr=log,
            env=os.environ | {"LP_NUM_THREADS": "1"},  # The software renderer's.
        ) as process,
    ):
        try:
            if process.wait(deadline - time.monotonic()):
                print(f"{run.folder} has stopped early. See {log.name}", file=sys.stderr)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGTERM)
    return (folder / "finished").exists()


def spend(minutes: float, at_once: int, root: Path, results: Path = RESULTS) -> None:
    on_gpu, runs = torch.cuda.is_available(), still_to_run(results)
    deadline, places = time.monotonic() + 60 * minutes, SimpleQueue[int]()
    for place in range(at_once):
        places.put(place)

    def start(run: Planned) -> bool:
        place = places.get()
        try:
            card = f"device=cuda:{place % torch.cuda.device_count()}" if on_gpu else None
            return train(run, root, deadline, [card, "cudagraphs=true"] if card else [])
        finally:
            places.put(place)

    with shared_gpus() if on_gpu else nullcontext():
        pool = ThreadPoolExecutor(at_once)
        try:
            jobs = {pool.submit(start, run): run for run in runs}
            for run in (jobs[job] for job in as_completed(jobs) if job.result()):
                try:
                    record([root / run.folder], results, run.method.partition(" (")[2][:-1] or None)
                    print(f"Recorded {run.method}, {run.task}, seed {run.seed}", flush=True)
                except SettingError as error:
                    print(f"Error: {error}", file=sys.stderr)
        finally:
            pool.shutdown(cancel_futures=True)
    print(f"{len(still_to_run(results))} planned runs are left. `make results` redraws the docs.")


@short_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--at-once", type=int, default=cpu_count(), help="default: one a core")
    parser.add_argument(
        "--out", type=Path, default=Path("runs/planned"), help="for the run folders"
    )
    args = parser.parse_args()
    check_range("--minutes", args.minutes, LEAST_SECONDS / 60)
    check_range("--at-once", args.at_once, 1)
    spend(args.minutes, args.at_once, args.out)


if __name__ == "__main__":
    main()
