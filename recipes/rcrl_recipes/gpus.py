"""Spreads a machine's runs over its GPUs, and lets those on one card run side by side."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path

import filelock
from hydra.core.utils import env_override

from rcrl_modules.checks import SettingError, warn

CONTROL = "nvidia-cuda-mps-control"
PIPES = "CUDA_MPS_PIPE_DIRECTORY"
USUAL_PIPES = Path("/tmp/nvidia-mps")


@contextmanager
def shared_gpus() -> Iterator[None]:
    """Runs NVIDIA's MPS for the processes that start meanwhile, unless the machine has its own."""
    if (Path(os.environ.get(PIPES, USUAL_PIPES)) / "control").exists():
        yield
    elif not shutil.which(CONTROL):
        warn(f"{CONTROL} is not installed, so the runs on a card take turns, which is slower")
        yield
    else:
        with (
            tempfile.TemporaryDirectory() as folder,
            env_override({PIPES: folder, "CUDA_MPS_LOG_DIRECTORY": folder}),
        ):
            # A daemon that sees only some cards would number them anew for its clients.
            seeing_all = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
            if subprocess.run([CONTROL, "-d"], env=seeing_all, start_new_session=True).returncode:
                raise SettingError(f"{CONTROL} -d failed. Leave runs_per_gpu out, or mend MPS")
            try:
                yield
            finally:  # Not waited for: it ends once its last client has, and workers outlive us.
                control = subprocess.Popen([CONTROL], stdin=subprocess.PIPE, text=True)
                with suppress(subprocess.TimeoutExpired):
                    control.communicate("quit\n", timeout=5)


def own_gpu(folder: Path, gpus: int) -> str:
    """This process's card. It keeps it for life, so no card gets more than its share."""
    return f"cuda:{_own_place(folder)[0] % gpus}"


@cache
def _own_place(folder: Path) -> tuple[int, object]:
    for place in count():
        try:
            return place, filelock.FileLock(folder / f"place{place}.lock").acquire(timeout=0)
        except filelock.Timeout:
            continue
    raise AssertionError
