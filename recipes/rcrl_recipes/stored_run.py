"""The policy and the environment of a run folder, for the commands that play it."""

import argparse
import sys
from pathlib import Path

from rcrl_modules.checks import SettingError
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.envs.tasks import make_simulator
from rcrl_modules.imports import is_importable
from rcrl_modules.machine import find_device
from rcrl_modules.policy import POLICY_FILE, Policy, load_policy, read_policy_file
from rcrl_recipes.cli import import_from_here


def add_code_arguments(parser: argparse.ArgumentParser) -> None:
    for name in ("task", "encoder", "agent"):
        help_ = f"your own {name}, as file.py:Name, if the run's name for it cannot be imported"
        parser.add_argument(f"--{name}", help=help_)


def open_run(
    run_dir: Path, args: argparse.Namespace, simulator: str, device: str = "cpu"
) -> tuple[Policy, SimulatorEnv]:
    """Imports the user's code that the run names. `simulator` is a key of the policy file."""
    if not (run_dir / POLICY_FILE).is_file():
        raise SettingError(
            f"no run with a saved policy is in {run_dir}: give the folder of {POLICY_FILE}"
        )
    import_from_here()
    content, code = read_policy_file(run_dir), {}
    sys.path += [folder for folder in content["folders"] if folder not in sys.path]
    for name in ("encoder", "agent"):
        stored = content[name] if ":" in (content[name] or "") else None
        code[name] = stored and (getattr(args, name) or stored)
        if stored and not is_importable(str(code[name])):
            raise SettingError(
                f"the {name} {stored} cannot be imported. Name it with --{name} file.py:Name"
            )
    policy = load_policy(run_dir, find_device(device), **code)
    built = make_simulator(**content[simulator], source=args.task)
    ours, theirs = policy.network.spaces, built.spaces
    if not ours.suits(theirs):
        raise SettingError(f"the policy is for {ours}, and this task has {theirs}")
    return policy, SimulatorEnv(built)
