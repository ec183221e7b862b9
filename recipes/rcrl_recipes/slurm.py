"""What submitit and Slurm need beyond Hydra's launcher."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def requeue_signals() -> list[signal.Signals]:
    """In a submitit job, the signal that warns of a time limit or a pre-emption."""
    if "SUBMITIT_FOLDER" not in os.environ:
        return []
    from submitit import JobEnvironment

    return [signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]]


def requeue(warning: signal.Signals) -> None:
    """Hands the warning, held back until the checkpoint was written, to submitit.

    It returns only if the job has used up its requeues.
    """
    from submitit.core.utils import UncompletedJobError

    with suppress(UncompletedJobError):
        try:
            signal.raise_signal(warning)
        except subprocess.CalledProcessError:  # Slurm has requeued or cancelled the job itself.
            sys.exit(128 + warning)


def wait_for_verdict(stop_asked: Callable[[], bool]) -> None:
    """After SIGTERM only Slurm knows whether the job is cancelled or requeued.

    A job that returned now would count as complete, so it stays until Slurm ends it.
    """
    while not stop_asked():
        time.sleep(1)


def cancel_pending(logs: Path) -> None:
    """`logs` has a folder for each job, named by its id."""
    arrays = {path.name.partition("_")[0] for path in logs.glob("[0-9]*") if path.is_dir()}
    if arrays:  # Without ids, scancel would take all of the user's pending jobs.
        subprocess.run(["scancel", "--quiet", "--state=PENDING", *sorted(arrays)], check=False)
