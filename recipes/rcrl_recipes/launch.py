"""From Hydra's config to a run: typed and checked settings, the device, the run folder."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from hydra.conf import HydraConf
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rcrl_modules.checks import DivergedError, SettingError
from rcrl_modules.extras import require
from rcrl_modules.learners.auxiliary import AUX_NAMES
from rcrl_modules.settings import validate
from rcrl_modules.training.experiment import Experiment
from rcrl_modules.training.loop import train
from rcrl_modules.training.run_folder import RunFolder
from rcrl_modules.training.settings import RunSettings
from rcrl_recipes.cli import find_device, short_errors
from rcrl_recipes.earlier_defaults import keep_earlier_defaults
from rcrl_recipes.folders import read_overrides, run_path
from rcrl_recipes.job import run_job
from rcrl_recipes.ledger import State
from rcrl_recipes.memory import keep_freed_memory
from rcrl_recipes.signals import StopRequest, stop_when
from rcrl_recipes.threads import usable_threads

Settings = TypeVar("Settings", bound=RunSettings)

# Not files like the other groups, because Windows cannot check out a folder named "aux".
for name in AUX_NAMES:
    ConfigStore.instance().store(name, {"name": name}, group="aux")
OmegaConf.register_new_resolver(
    "if_odd", lambda n, odd, other: odd if isinstance(n, int) and n % 2 else other, replace=True
)
OmegaConf.register_new_resolver(
    "at_most", lambda n, limit: int(n) if n in range(1, limit) else limit, replace=True
)


def parse_settings(config: DictConfig, schema: type[Settings]) -> Settings:
    try:
        plain = _with_whole_numbers(OmegaConf.to_container(config, resolve=True))
        typed = OmegaConf.merge(OmegaConf.structured(schema), plain)
        settings = cast(Settings, OmegaConf.to_object(typed))
    except OmegaConfBaseException as error:
        raise SettingError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    validate(settings)
    if settings.resume not in (True, False, "auto"):
        raise SettingError(f"resume must be true, false or auto; got {settings.resume!r}")
    if settings.logger != "none":
        require(settings.logger, settings.logger)
    return settings


def _with_whole_numbers(value: Any) -> Any:
    """Hydra reads env_steps=1e5 as a float, which an integer setting would refuse."""
    if isinstance(value, dict):
        return {key: _with_whole_numbers(item) for key, item in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def launch(
    config: DictConfig,
    schema: type[Settings],
    build: Callable[[Settings, torch.device], Experiment],
) -> None:
    """Runs one job, alone or in a sweep."""
    hydra = HydraConfig.get()

    def run(stop: StopRequest, threads: int | None = None) -> State:
        return _run(parse_settings(config, schema), build, hydra, stop, threads)

    if hydra.mode == RunMode.MULTIRUN:
        run_job(run, hydra)
    else:
        with short_errors(), stop_when() as stop:
            run(stop)


def _run(
    settings: Settings,
    build: Callable[[Settings, torch.device], Experiment],
    hydra: HydraConf,
    stop: StopRequest,
    threads: int | None,
) -> State:
    device = find_device(settings.device)
    if settings.cudagraphs and device.type != "cuda":
        raise SettingError("cudagraphs=true needs a CUDA device, and this run is on the CPU")
    path = run_path(settings, hydra.overrides.task)
    resume = "auto" if hydra.mode == RunMode.MULTIRUN else settings.resume
    if resume:
        keep_earlier_defaults(settings, path, read_overrides(hydra.overrides.task))
    folder = RunFolder(path, dataclasses.asdict(settings), resume)
    if folder.is_finished:
        print(f"{path} is already finished. Raise env_steps to train it further.")
        return "already finished"
    torch.set_num_threads(settings.threads or threads or usable_threads())
    if device.index is not None:
        torch.cuda.set_device(device)
    logging.getLogger("torchrl").setLevel(logging.WARNING)  # Its notes break the progress bar.
    keep_freed_memory()
    torch.manual_seed(settings.seed)
    try:
        train(build(settings, device), folder, settings, stop)
    except DivergedError as error:
        message = f"training diverged: {error}. The last good checkpoint is kept"
        raise SettingError(message) from None
    return "finished"
