"""Builds a simulator again from the arguments that a policy file stores."""

from typing import Any

from rcrl_modules.envs.atari import AtariSettings, AtariSimulator
from rcrl_modules.envs.dmc import DMCSettings, DMCSimulator
from rcrl_modules.envs.simulator import Simulator


def make_simulator(suite: str, task: str, settings: dict[str, Any], **others: Any) -> Simulator:
    if suite == "atari":
        return AtariSimulator(task, AtariSettings(**settings))
    return DMCSimulator(task, DMCSettings(**settings), **others)
