"""From what the user gives to everything that a run is built from, checked before any work."""

import dataclasses
import difflib
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from rcrl_modules import auxiliary, presets
from rcrl_modules.agents import agent_name, family, find_agent
from rcrl_modules.checks import SettingError, warn
from rcrl_modules.compat import RELEASED_NAMES, earlier_defaults
from rcrl_modules.encoders import Choice, find_encoder
from rcrl_modules.envs.tasks import SUITES, Task, find_task
from rcrl_modules.imports import name_of
from rcrl_modules.machine import find_device
from rcrl_modules.protocols import Auxiliary, Needs
from rcrl_modules.settings import dotted, fill, marked, nested, plain
from rcrl_modules.training.settings import AUTO, AuxSettings, RunSettings

LONGEST_NAME = 200  # File systems allow 255 bytes.
CURRENT_NAMES = {released: name for name, released in RELEASED_NAMES.items()}


@dataclass
class Plan:
    settings: RunSettings
    task: Task
    eval_task: Task
    losses: dict[str, Auxiliary]
    shipped: dict[str, Auxiliary]  # With their settings, whether they are among `losses` or not.
    encoder: Choice | None
    given: dict[str, Any]  # By dotted name.
    by_task: list[str]  # The settings that the preset has derived from the task.

    @cached_property
    def device(self) -> torch.device:
        return find_device(self.settings.device)

    @cached_property
    def needs(self) -> Needs:
        return Needs.of_all(loss.needs() for loss in self.losses.values())

    @property
    def weights(self) -> dict[str, float]:
        shared = dict.fromkeys(self.added, self.settings.aux.weight)
        return {k: shared.get(k, 1) * v._weight_on(self.task.base) for k, v in self.losses.items()}

    @property
    def gradient_ratios(self) -> dict[str, float | None]:
        shared = dict.fromkeys(self.added, self.settings.aux.gradient_ratio)
        own = {name: loss.gradient_ratio for name, loss in self.losses.items()}
        return {name: shared.get(name) if r is None else r for name, r in own.items()}

    @property
    def added(self) -> dict[str, Auxiliary]:
        """The losses that are not part of the agent. Only these follow the shared settings."""
        return {k: v for k, v in self.losses.items() if k not in self.settings.agent._losses}

    @property
    def control(self) -> str:
        """Follows the method's name, so that no report takes a control for the method."""
        aux = self.settings.aux
        on = {
            "shuffled labels": aux.shuffle_labels
            and (self.uses_pairs or "z_learning" in self.losses),
            "fixed-length segments": aux.segment_length and self.uses_pairs,
        }
        controls = " and ".join(name for name, value in on.items() if value)
        return f" with {controls}" if controls else ""

    @property
    def uses_pairs(self) -> bool:
        return bool(self.needs.partners or self.needs.in_batch)

    @property
    def stored(self) -> dict[str, Any]:
        """The settings as config.yaml holds them."""
        return self.spelt_out(self.losses)

    def spelt_out(self, losses: Mapping[str, Auxiliary]) -> dict[str, Any]:
        values = plain(self.settings)
        values["agent"] = {"name": agent_name(type(self.settings.agent)), **values["agent"]}
        values["aux"] |= {name: plain(loss) for name, loss in losses.items()}
        return nested({RELEASED_NAMES.get(k, k): v for k, v in dotted(values).items()})

    def folder(self, spelt: Mapping[str, str] | None = None) -> Path:
        """`spelt` are the given settings as a command line has them."""
        run = self.settings
        if run.run_dir:
            return Path(run.run_dir).expanduser()
        if spelt is None:
            spelt = {key: _spell(plain(value)) for key, value in self.given.items()}
            if "agent" in spelt:
                spelt["agent"] = agent_name(type(run.agent))
        left_out = ("aux", "method", "sweep", *marked(RunSettings, "folder"))
        others = ",".join(f"{k}={v}" for k, v in sorted(spelt.items()) if k not in left_out)
        variant = "-".join(filter(None, (run.obs, run.network, run.aux.name, run.preset)))
        names = (_file_name(name) for name in (run.task, variant, others, f"seed{run.seed}"))
        return Path(run.output_root).expanduser().joinpath(*names)


def make_plan(arguments: Mapping[str, Any]) -> Plan:
    """`arguments` are those of `train`. A group's settings may be a dict, or have dotted names."""
    given = dotted(arguments)
    task = find_task(given["task"], given.get("distractor"))
    eval_task = task if given.get("eval_task") is None else find_task(given["eval_task"])
    if eval_task.suite != task.suite:
        raise SettingError(f"eval_task={eval_task.name} is of another suite than {task.name}")
    agent = find_agent(given.get("agent.name", given.get("agent")), task.discrete)
    losses = auxiliary.find_losses(given.get("aux.name", given.get("aux", "rcrl")), agent._losses)
    encoder = find_encoder(given.get("encoder"))
    if taken := [f.name for f in dataclasses.fields(AuxSettings) if f.name in losses]:
        raise SettingError(f"a loss cannot be called {taken[0]!r}, since aux.{taken[0]} is taken")

    for name, settings in {"agent": agent, **{f"aux.{k}": v for k, v in losses.items()}}.items():
        given = _own_values(settings, f"{name}.") | given

    preset = given.get("preset", RunSettings.preset)
    values: dict[str, Any] = {}
    implied = {"obs": "state"} if (task.suite, task.distractor) == ("dmc", "noise") else {}
    for layer in [
        *presets.layers(task.suite, family(type(agent)), preset, implied | given),
        implied,
    ]:
        values |= _current(dotted(layer))
    if task.limit and (cut := values.get("env.episode_env_steps")):  # A preset only shortens.
        values["env.episode_env_steps"] = min(cut, task.limit)
    values |= _current({k: v for k, v in given.items() if k not in ("aux", "agent")})
    for name, released in RELEASED_NAMES.items():
        if name in given and given.get(released, given[name]) != given[name]:
            warn(f"{released} and {name} are one setting, and the run takes {values[name]}")
    values |= {
        "task": task.name,
        "distractor": task.distractor,
        "aux.name": "_".join(losses) or "none",
        "encoder": None if encoder is None else name_of(given["encoder"]),
    }
    values["eval_task"] = None if eval_task is task else eval_task.name

    run = RunSettings(env=SUITES[task.suite][0](), model=agent.Model(), agent=agent)
    # Losses that are off take their settings too, so that one sweep can cover several.
    groups = {name: kind() for name, kind in auxiliary.SHIPPED.items()} | losses

    def set_all(some: dict[str, Any]) -> list[str]:
        names = fill(run, some)
        for name, loss in groups.items():
            names += fill(loss, some, f"aux.{name}.", RELEASED_NAMES)
        return names

    later = {k: values.pop(k) for k, v in [*values.items()] if _is_rule(k, v)}
    _refuse_unknown(dotted(arguments), set_all(values))
    # The agent's first, since the schedule may follow from them.
    for key, rule in sorted(later.items(), key=lambda item: not item[0].startswith("agent.")):
        set_all({key: rule(run)})
    for loss in losses.values():
        loss._suit(run)
    by_task = [name for name in presets.BY_TASK if name in later]
    plan = Plan(run, task, eval_task, losses, groups, encoder, given, by_task)
    _check(plan)
    return plan


def with_earlier_defaults(plan: Plan, stored: dict[str, Any], notice: str) -> Plan:
    """Lets a command go on with what it stored, after a release has changed a default."""
    earlier = earlier_defaults(plan.task.suite, plan.settings.preset, stored)
    now = dotted(plan.stored)
    asked = _current(plan.given | dotted(presets.FORMS.get(plan.given.get("form", ""), {})))
    free = {k: v for k, v in earlier.items() if CURRENT_NAMES.get(k, k) not in asked}
    kept = {k: v for k, v in free.items() if now.get(k, v) != v}
    if not kept:
        return plan
    print(f"{notice}: {as_overrides(kept)}")
    return make_plan(plan.given | kept)


def as_overrides(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={_spell(value)}" for key, value in values.items())


def _current(values: Mapping[str, Any]) -> dict[str, Any]:
    return {CURRENT_NAMES.get(key, key): value for key, value in values.items()}


def _is_rule(key: str, value: Any) -> bool:
    return getattr(value, "__module__", None) == presets.__name__


def _own_values(settings: Any, prefix: str) -> dict[str, Any]:
    """The fields of a plug-in's object that its maker has set."""
    values = {}
    for field in dataclasses.fields(settings):
        value, factory = getattr(settings, field.name), field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        if plain(value) != plain(default) or field.name in getattr(settings, "_given", ()):
            values[prefix + field.name] = value
    return values


def _refuse_unknown(given: Mapping[str, Any], names: list[str]) -> None:
    known = [*names, *CURRENT_NAMES, "aux", "agent", "agent.name", "form"]
    if unknown := [key for key in given if key not in known]:
        group = [name for name in names if name.startswith(f"{unknown[0]}.")]
        if group:
            raise SettingError(f"{unknown[0]} is a group of settings, such as {group[0]}")
        (nearest,) = difflib.get_close_matches(unknown[0], known, n=1, cutoff=0)
        raise SettingError(f"this run has no setting {unknown[0]}. The nearest is {nearest}")


def _check(plan: Plan) -> None:
    run, suite = plan.settings, plan.task.suite
    if run.resume not in (True, False, AUTO):
        raise SettingError(f"resume must be true, false or auto; got {run.resume!r}")
    if (
        run.obs
        not in {"dmc": ("pixels", "state"), "atari": (None,), "gym": (None, "pixels")}[suite]
    ):
        hint = "Choose pixels or state" if suite == "dmc" else "Leave it out for the task's own"
        raise SettingError(f"{run.task} has no obs={plain(run.obs) or 'null'}. {hint}")
    if run.augment == "crop" and suite != "dmc":
        raise SettingError("augment=crop needs dm_control's larger renders. Use augment=shift")
    if run.freeze_encoder and run.pretrained is None:
        raise SettingError("freeze_encoder=true needs pretrained=")
    if run.freeze_encoder and plan.losses:
        remedy = "Choose an agent without one" if run.agent._losses else "Add aux=none"
        raise SettingError(
            f"no loss can train a frozen encoder, and this run has {run.aux.name}. {remedy}"
        )
    if plan.needs.in_batch and run.agent.batch_size % 2:
        raise SettingError(
            f"aux.pairing=in_batch needs an even agent.batch_size; got {run.agent.batch_size}"
        )
    ahead = {"replay.n_step": run.replay.n_step, "a loss's future_steps": plan.needs.future_steps}
    for name, steps in ahead.items():
        if run.learning_starts < steps * run.num_envs:
            each = f" times num_envs={run.num_envs}" * (run.num_envs > 1)
            raise SettingError(
                f"learning_starts must be at least {name}={steps}{each}; got {run.learning_starts}"
            )


def _spell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spell, value))}]"
    return "null" if value is None else str(value)


def _file_name(text: str) -> str:
    name = re.sub(r'[<>:"/\\|?*]+', "_", text.replace("__main__:", ""))
    if len(name) > LONGEST_NAME:
        name = f"{name[:LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    return name
