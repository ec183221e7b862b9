"""Agents as plug-ins. A shipped one is a file here, and a line in `SHIPPED`."""

import copy
from typing import Any

from rcrl_modules.agents.base import AgentSettings
from rcrl_modules.agents.drq_eps import DrQEps
from rcrl_modules.agents.drqv2 import DrQV2
from rcrl_modules.agents.ppo import PPO
from rcrl_modules.agents.rainbow import Rainbow
from rcrl_modules.agents.sac import SAC
from rcrl_modules.agents.simple import SimPLe
from rcrl_modules.agents.spr import SPRAgent
from rcrl_modules.checks import SettingError, check_choice
from rcrl_modules.imports import import_object

# The first that suits a task's actions is its default.
SHIPPED: dict[str, type[AgentSettings]] = {
    "sac": SAC,
    "rainbow": Rainbow,
    "drq_eps": DrQEps,
    "spr": SPRAgent,
    "drqv2": DrQV2,
    "ppo": PPO,
    "simple": SimPLe,
}


def find_agent(choice: Any, discrete: bool) -> AgentSettings:
    if choice is None:
        choice = next(kind for kind in SHIPPED.values() if kind.discrete == discrete)
    elif isinstance(choice, str) and ":" in choice:
        choice = import_object(choice)
    elif isinstance(choice, str):
        check_choice("agent", choice.lower(), (*SHIPPED, "module:Name"))
        choice = SHIPPED[choice.lower()]
    is_class = isinstance(choice, type) and issubclass(choice, AgentSettings)
    agent = choice() if is_class else copy.copy(choice)
    if not isinstance(agent, AgentSettings):
        raise SettingError(f"agent must be a name or an rcrl.AgentSettings; got {choice!r}")
    if missing := [name for name in ("Agent", "Network") if not hasattr(agent, name)]:
        raise SettingError(f"{type(agent).__name__} must name its class as `{missing[0]}`")
    if agent.discrete not in (None, discrete):
        has, takes = ("Discrete", "a Box of") if discrete else ("a Box of", "Discrete")
        name = agent_name(type(agent))
        raise SettingError(f"agent={name} takes {takes} actions, and this task has {has} actions")
    return agent


def family(kind: type[AgentSettings]) -> str:
    """Whose presets it follows: a shipped agent's subclass keeps that agent's."""
    return agent_name(next((base for base in kind.mro() if base in SHIPPED.values()), kind))


def agent_name(kind: type[AgentSettings]) -> str:
    return vars(kind).get("name") or kind.__name__.lower()
