"""A recipe's experiment from Python, as its command would build it: for tests and benchmarks."""

import hydra
import torch

from rcrl_modules.machine import keep_freed_memory
from rcrl_modules.training.experiment import Experiment
from rcrl_modules.training.plan import Plan, make_plan
from rcrl_recipes.config import prepare, train_arguments
from rcrl_recipes.launch import CONFIGS


def compose_plan(recipe: str, *overrides: str) -> Plan:
    """`recipe` names a file in configs/, and the overrides are as on the command line."""
    with hydra.initialize_config_dir(CONFIGS, version_base="1.3"):
        config = hydra.compose(recipe, prepare(recipe, list(overrides)))
    return make_plan(train_arguments(recipe, config))


def compose_experiment(recipe: str, *overrides: str) -> Experiment:
    plan = compose_plan(recipe, *overrides)
    keep_freed_memory()
    torch.manual_seed(plan.settings.seed)
    return Experiment(plan)
