"""The installed commands. Each checks for its extra before it imports its script."""

import sys
from importlib import import_module

from rcrl_recipes.cli import short_errors

PLOT = ("matplotlib", "yaml")
RECIPES = (*PLOT, "av", "filelock", "hydra", "psutil", "tqdm")
LAUNCHERS = ("joblib", "submitit")


def train() -> None:
    _run("train", "recipes", *RECIPES)  # The task names its own extra.


def sac_dmc() -> None:
    _run("rcrl_sac_dmc", "dmc", "dm_control", *RECIPES)


def rainbow_atari() -> None:
    _run("rcrl_rainbow_atari", "atari", "ale_py", *RECIPES)


def pretrain() -> None:
    _run("pretrain", "recipes", *RECIPES)


def evaluate() -> None:
    _run("evaluate", "recipes", *RECIPES)  # The run's simulator names its own extra.


def analyze() -> None:
    _run("analyze", "recipes", *RECIPES)


def report() -> None:
    import_module("rcrl_recipes.scripts.report").main()  # It checks after --help, without torch.


def z_learning() -> None:
    _run("z_learning", "plot", *PLOT)


def _run(script: str, extra: str, *modules: str) -> None:
    with short_errors():
        from rcrl_modules.extras import require

        require(extra, *modules)
        for name in LAUNCHERS:  # Hydra would only say that there is no such launcher.
            starts = (f"hydra/launcher={name}", *["runs_per_gpu="] * (name == "joblib"))
            if any(argument.startswith(starts) for argument in sys.argv):
                require("sweeps", "hydra_plugins")
                require("sweeps", f"hydra_plugins.hydra_{name}_launcher")
        main = import_module(f"rcrl_recipes.scripts.{script}").main
    main()
