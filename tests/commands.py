"""Runs the recipe scripts as a user does."""

import csv
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[1]
# As on a fresh headless machine, and one thread, since the suite runs two tests at a time.
ENVIRONMENT = {
    **{
        k: v
        for k, v in os.environ.items()
        if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY")
    },
    "OMP_NUM_THREADS": "1",
}


def command(script, *arguments):
    return [sys.executable, str(ROOT / "recipes" / f"{script}.py"), *map(str, arguments)]


def run_script(script, *arguments, cwd=None, **environment):
    """In a new process, which costs several seconds. `call_main` is the quick way."""
    return subprocess.run(
        command(script, *arguments),
        capture_output=True,
        text=True,
        cwd=cwd,
        env=ENVIRONMENT | environment,
        timeout=300,
    )


def call_main(script, *arguments):
    """In this process. An error comes as SystemExit, with the message as its code."""
    with mock.patch.object(sys, "argv", command(script, *arguments)[1:]):
        import_module(f"rcrl_recipes.scripts.{script}").main()


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
