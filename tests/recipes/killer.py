"""Kills a run again and again, resuming it each time, and then lets it finish.

    python tests/recipes/killer.py RECIPE KILLS RUN_DIR [OVERRIDE...]

Every second kill lands in the middle of writing a checkpoint. Each attempt is a fork of this
process, to pay for the imports once. RUN_DIR/unbroken is the same run, left alone.
"""

import multiprocessing
import os
import random
import signal
import sys
import time
from functools import partial
from importlib import import_module
from pathlib import Path


def start(script, run_dir, *overrides):
    sys.argv = [script.__file__, f"run_dir={run_dir}", *overrides]
    process = multiprocessing.get_context("fork").Process(target=script.main)
    process.start()
    return process


def wait_until(condition, process, every=0.02):
    while not condition():
        assert process.is_alive(), f"the run ended before its kill, with {process.exitcode}"
        time.sleep(every)


def logged_rows(run_dir):
    path = run_dir / "metrics.csv"
    return path.read_text().count("\n") if path.exists() else 0


def frozen_mid_write(run_dir, process):
    """Looks again once the run is frozen, or the write could end before the kill lands."""
    if any(run_dir.glob("checkpoints/.*")):
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(0.02)
        if any(run_dir.glob("checkpoints/.*")):
            return True
        os.kill(process.pid, signal.SIGCONT)
    return False


def main(recipe, kills, root, *overrides):
    script, chance = import_module(f"rcrl_recipes.scripts.{recipe}"), random.Random(0)
    unbroken, killed = Path(root, "unbroken"), Path(root, "killed")
    start(script, unbroken, *overrides).join()
    rows = logged_rows(unbroken)
    points = [0, *sorted(chance.randrange(rows * 3 // 5) for _ in range(int(kills) - 1))]
    torn = 0
    for number, point in enumerate(points):
        config = killed / "config.yaml"
        before = config.exists() and config.stat().st_mtime_ns
        process = start(script, killed, *overrides, f"resume={number > 0}")
        wait_until(lambda c=config, b=before: c.exists() and c.stat().st_mtime_ns != b, process)
        wait_until(lambda point=point: logged_rows(killed) >= point, process)
        time.sleep(chance.uniform(0.02, 0.1))
        if number % 2:
            wait_until(partial(frozen_mid_write, killed, process), process, every=0.001)
        process.kill()
        process.join()
        torn += any(killed.glob("checkpoints/.*"))
    start(script, killed, *overrides, "resume=true").join()
    print(f"{kills} kills, {torn} of them during a checkpoint's write")


if __name__ == "__main__":
    main(*sys.argv[1:])
