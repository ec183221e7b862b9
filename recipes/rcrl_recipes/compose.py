"""A recipe's experiment from Python, as its command would build it: for tests and benchmarks."""

from importlib import import_module
from pathlib import Path
from typing import Any

import hydra
import torch

from rcrl_modules.training.experiment import Experiment
from rcrl_recipes.cli import find_device
from rcrl_recipes.launch import parse_settings
from rcrl_recipes.memory import keep_freed_memory


def compose_settings(recipe: str, *overrides: str) -> Any:
    """`recipe` is "sac_dmc" or "rainbow_atari", and the overrides are as on the command line."""
    script = _script(recipe)
    configs = Path(script.__file__).resolve().with_name("configs")
    with hydra.initialize_config_dir(str(configs), version_base="1.3"):
        return parse_settings(hydra.compose(recipe, list(overrides)), script.Settings)


def compose_experiment(recipe: str, *overrides: str) -> Experiment:
    settings = compose_settings(recipe, *overrides)
    keep_freed_memory()
    torch.manual_seed(settings.seed)
    return _script(recipe).build(settings, find_device(settings.device))


def _script(recipe: str) -> Any:
    return import_module(f"rcrl_recipes.scripts.rcrl_{recipe}")
