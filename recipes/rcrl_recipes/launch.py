"""Runs a recipe's command: Hydra, then `train`, alone or as the jobs of a sweep."""

import sys
from functools import partial
from importlib.resources import files
from pathlib import Path

import hydra
import torch
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from rcrl_modules.api import train
from rcrl_modules.checks import DivergedError, SettingError, Stopped
from rcrl_modules.training.plan import make_plan
from rcrl_recipes.cli import import_from_here, short_errors
from rcrl_recipes.config import prepare, train_arguments
from rcrl_recipes.folders import read_overrides
from rcrl_recipes.gpus import own_gpu
from rcrl_recipes.job import run_job
from rcrl_recipes.ledger import Ledger, State
from rcrl_recipes.signals import StopRequest, stop_when
from rcrl_recipes.threads import usable_threads

CONFIGS = str(files("rcrl_recipes.scripts") / "configs")


def launch(recipe: str) -> None:
    def job(config: DictConfig) -> None:
        _job(recipe, config)

    import_from_here()
    with short_errors():
        sys.argv[1:] = prepare(recipe, sys.argv[1:])
    hydra.main(CONFIGS, recipe, version_base="1.3")(job)()


def _job(recipe: str, config: DictConfig) -> None:
    import_from_here()  # Again, for a launcher's own processes.
    hydra = HydraConfig.get()
    run = partial(_run, recipe, config, hydra)
    if hydra.mode == RunMode.MULTIRUN:
        run_job(run, hydra)
    else:
        with short_errors(), stop_when() as stop:
            run(stop, None)


def _run(
    recipe: str, config: DictConfig, hydra: HydraConf, stop: StopRequest, threads: int | None
) -> State:
    arguments = train_arguments(recipe, config)
    if hydra.mode == RunMode.MULTIRUN and (gpus := Ledger(hydra.sweep.dir).plan.gpus):
        arguments["device"] = own_gpu(Path(hydra.sweep.dir), gpus)
    plan = make_plan(arguments)
    spelt = {key: value for key, (value,) in read_overrides(hydra.overrides.task).items()}
    spelt.pop("runs_per_gpu", None)
    if "method" in spelt and "agent" in arguments:  # No other part of the path names the agent.
        spelt.setdefault("agent", arguments["agent"])
    arguments["run_dir"] = plan.folder(spelt)
    if hydra.mode == RunMode.MULTIRUN:
        arguments["resume"] = "auto"
    run = plan.settings
    if (run.preset, run.obs, plan.device.type) == ("paper", "pixels", "cpu"):
        print("preset=paper on a CPU will take days from pixels. preset=cpu is made for CPUs.")
    torch.set_num_threads(threads or usable_threads())
    try:
        return "finished" if train(**arguments, stop=stop).trained else "already finished"
    except Stopped as stopped:
        sys.exit(128 + stopped.number)
    except DivergedError as error:
        message = f"training diverged: {error}. The last good checkpoint is kept"
        raise SettingError(message) from None
