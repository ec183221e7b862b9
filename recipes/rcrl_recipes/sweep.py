"""The command's side of a sweep: the checks before it, Ctrl-C, and the summary after it."""

import os
import shutil
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack
from math import prod
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn, cast

import torch
from hydra.core.utils import env_override
from hydra.errors import CompactHydraException, HydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from rcrl_modules.checks import SettingError, check_range
from rcrl_modules.machine import find_device
from rcrl_modules.settings import convert
from rcrl_recipes import slurm
from rcrl_recipes.cli import short_errors
from rcrl_recipes.folders import check_one_folder_each, read_overrides
from rcrl_recipes.gpus import shared_gpus
from rcrl_recipes.ledger import Ledger, Plan
from rcrl_recipes.signals import POLL_SECONDS, STOP_SIGNALS
from rcrl_recipes.threads import share_of_threads

AGAIN = "The same command skips the finished runs and continues the others."


class SweepCallback(Callback):
    """common.yaml registers it. Hydra makes a warning of any exception here, except an exit."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # The launchers send every callback to the jobs, where this one has no work.

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        hydra = config.hydra
        self._launcher = hydra.runtime.choices["hydra/launcher"]
        self._on_slurm = self._launcher == "submitit_slurm"
        self._ledger = Ledger(Path(hydra.sweep.dir).expanduser().absolute())
        with short_errors():
            plan = self._plan(config)
            self._ledger.start(plan)
        with read_write(hydra):  # Each job composes its config anew, and must find this folder.
            hydra.sweep.dir = str(self._ledger.path)
            hydra.overrides.hydra.append(f"hydra.sweep.dir='{self._ledger.path}'")
        print(f"Sweep of {plan.runs} runs. Its records are in {self._ledger.path}", flush=True)
        self._take_over()
        if plan.gpus:
            with short_errors():
                self._undo.enter_context(shared_gpus())

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        self._undo.close()
        if not self._summarise():
            sys.exit(1)

    def _plan(self, config: DictConfig) -> Plan:
        named = [f"{key}={values}" for key, values in (config.hydra.sweeper.params or {}).items()]
        try:
            axes = read_overrides([*named, *config.hydra.overrides.task])
        except HydraException as error:
            raise SettingError(f"cannot sweep over these values: {error}") from None
        if empty := [key for key, values in axes.items() if not values]:
            raise SettingError(f"{empty[0]} has no values, so this sweep has no runs")
        run_dir = cast(dict, OmegaConf.to_container(config))["run_dir"]
        check_one_folder_each(axes, None if run_dir is None else str(run_dir))
        if self._on_slurm and not shutil.which("srun"):
            raise SettingError(
                "Slurm's srun is not on this machine. hydra/launcher=joblib runs a sweep here"
            )
        runs = prod(map(len, axes.values()))
        gpus = self._gpus(config, axes)
        threads = None if self._on_slurm else share_of_threads(self._runs_at_once(config, runs))
        return Plan(runs, [key for key, values in axes.items() if len(values) > 1], threads, gpus)

    def _gpus(self, config: DictConfig, axes: dict[str, list[str]]) -> int:
        if config.runs_per_gpu is None:
            return 0
        check_range("runs_per_gpu", each := convert("runs_per_gpu", config.runs_per_gpu, int), 1)
        if self._launcher != "joblib":
            raise SettingError(
                "runs_per_gpu shares this machine's cards, through hydra/launcher=joblib. On "
                "Slurm, run that sweep inside one job, or ask for hydra.launcher.gres=shard:1"
            )
        if "device" in axes:
            raise SettingError("runs_per_gpu chooses the device. CUDA_VISIBLE_DEVICES limits it")
        if find_device("auto").type != "cuda":
            raise SettingError(
                "runs_per_gpu needs a GPU. On CPUs, set hydra/launcher=joblib and its n_jobs"
            )
        with read_write(config.hydra):
            config.hydra.launcher.n_jobs = each * torch.cuda.device_count()
        return torch.cuda.device_count()

    def _runs_at_once(self, config: DictConfig, runs: int) -> int:
        if self._launcher != "joblib":
            return runs if self._launcher == "submitit_local" else 1
        from joblib import effective_n_jobs

        if config.hydra.launcher.n_jobs == 0:
            raise SettingError("hydra.launcher.n_jobs must be at least 1, or -1 for every core")
        with read_write(config.hydra), open_dict(config.hydra.launcher):
            # The launcher passes every key on to joblib, though its schema lacks this one.
            config.hydra.launcher.initializer = {
                "_target_": "rcrl_recipes.signals.ignore_stop_signals",
                "_partial_": True,
            }
        return min(runs, effective_n_jobs(config.hydra.launcher.n_jobs))

    def _take_over(self) -> None:
        """Signals and the launchers' errors come here until the sweep ends."""
        self._undo = ExitStack()
        # Slurm's jobs should outlive a login session, so only Ctrl-C stops them.
        for number in [signal.SIGINT] if self._on_slurm else STOP_SIGNALS:
            self._undo.callback(signal.signal, number, signal.signal(number, self._stop))
        if os.environ.get("HYDRA_FULL_ERROR") != "1":
            # No callback hears of a launcher's error. With this set, Hydra lets it through.
            self._undo.enter_context(env_override({"HYDRA_FULL_ERROR": "1"}))
            self._undo.callback(setattr, sys, "excepthook", sys.excepthook)
            sys.excepthook = self._explain

    def _stop(self, number: int, _frame: object) -> NoReturn:
        self._undo.close()
        self._ledger.ask_to_stop()
        with short_errors():  # A second Ctrl-C ends the wait.
            if self._on_slurm:
                slurm.cancel_pending(self._ledger.path / "logs")
                print("Waiting jobs are cancelled. Running ones will checkpoint and end.")
            else:  # joblib kills its workers as soon as this process exits.
                while any(entry.state == "running" for entry in self._ledger.entries()):
                    time.sleep(POLL_SECONDS)
        self._summarise()
        sys.exit(128 + number)

    def _explain(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        self._undo.close()
        # By name, since the launchers are optional.
        if isinstance(error, CompactHydraException):
            message = str(error)
        elif kind.__name__ == "TerminatedWorkerError":
            message = (
                "a job's process was killed, and joblib then ends the others. "
                f"If memory ran out, lower hydra.launcher.n_jobs. {AGAIN}"
            )
        elif kind.__name__ == "FailedJobError" and not self._ledger.entries():
            message = f"Slurm could not start the sweep: {str(error).strip()}"
        elif kind.__name__ in ("FailedJobError", "UncompletedJobError"):
            message = (
                "a job was cancelled or killed. The others go on, but this command cannot follow "
                f"them further. The logs are under {self._ledger.path}. {AGAIN}"
            )
        else:
            return sys.excepthook(kind, error, trace)
        print(f"Error: {message}", file=sys.stderr)

    def _summarise(self) -> bool:
        """Says whether every run is finished."""
        entries, runs = self._ledger.entries(), self._ledger.plan.runs
        counts = Counter[str](entry.state for entry in entries)
        counts["not started"] = runs - len(entries)
        tally = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
        print(f"Sweep of {runs} runs: {tally}.", flush=True)
        for entry in entries:
            if entry.error:
                print(f"Error in {entry.label}: {entry.error}", file=sys.stderr)
        complete = counts["finished"] + counts["already finished"] == runs
        if not complete:
            print(AGAIN, file=sys.stderr)
        return complete
