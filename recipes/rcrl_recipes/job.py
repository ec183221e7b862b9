"""One job of a sweep. However it ends, the other jobs go on."""

import gc
import io
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO

import torch
from hydra.conf import HydraConf

from rcrl_modules.checks import SettingError
from rcrl_recipes import slurm
from rcrl_recipes.folders import read_overrides
from rcrl_recipes.ledger import Entry, Ledger, State
from rcrl_recipes.signals import STOP_SIGNALS, StopRequest, stop_when


def run_job(run: Callable[[StopRequest, int | None], State], hydra: HydraConf) -> None:
    """`run` takes the stop request and this job's share of the threads."""
    ledger, number = Ledger(hydra.sweep.dir), hydra.job.num
    plan, overrides = ledger.plan, read_overrides(hydra.overrides.task)
    label = " ".join([f"#{number}", *(f"{key}={overrides[key][0]}" for key in plan.swept)])
    warnings = slurm.requeue_signals()
    with stop_when(ledger.stop_asked, *warnings) as stop:
        # Recorded before the check, so that a stopping sweep cannot miss a starting job.
        ledger.record(number, Entry(label, "running"))
        if ledger.stop_asked():
            ledger.forget(number)
            return
        entry = Entry(label, "stopped")
        with _labelled_output(f"[#{number}] "):
            try:
                entry.state = run(stop, plan.threads)
            except SystemExit:  # The loop has written a checkpoint.
                pass
            except Exception as error:
                entry = Entry(label, "failed", _report(error))
        ledger.record(number, entry)
        _free_memory()
        if warnings and entry.state == "stopped":
            slurm.wait_for_verdict(lambda: warnings[0] in stop.received or ledger.stop_asked())
    if warnings and entry.state == "stopped" and not ledger.stop_asked():
        slurm.requeue(warnings[0])
        error_text = "it ran out of time too often. Raise timeout_min or max_num_timeout"
        ledger.record(number, Entry(label, "failed", error_text))
    elif stops := stop.received.intersection(STOP_SIGNALS):
        signal.raise_signal(min(stops))  # If this process is the sweep's own, that ends too.


def _report(error: Exception) -> str:
    if isinstance(error, SettingError | OSError):
        print(f"Error: {error}", file=sys.stderr)
        return str(error)
    traceback.print_exception(error)  # Not the user's mistake, so someone will need this.
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _free_memory() -> None:
    """The next job may run in this process."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()  # Or later jobs would reach the limit on recompilation.
    gc.collect()
    torch.cuda.empty_cache()


@contextmanager
def _labelled_output(label: str) -> Iterator[None]:
    """Jobs share a terminal, where their progress bars would overwrite each other."""
    out, err = _LabelledLines(sys.stdout, label), _LabelledLines(sys.stderr, label)
    with redirect_stdout(out), redirect_stderr(err):
        yield


class _LabelledLines(io.TextIOBase):
    def __init__(self, stream: TextIO, label: str) -> None:
        self._stream, self._label = stream, label

    def write(self, text: str) -> int:
        for line in text.splitlines():
            if line.strip():
                self._stream.write(f"{self._label}{line.rstrip()}\n")
        self._stream.flush()
        return len(text)

    def fileno(self) -> int:
        return self._stream.fileno()
