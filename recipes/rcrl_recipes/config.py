"""From a command line, through Hydra's config, to the arguments of `train`.

Defaults depend on the task, the agent and the preset, so the library alone knows them. In the
config, a setting that nobody has given is an interpolation that asks the library.
"""

import difflib
import json
import re
from functools import lru_cache
from typing import Any, cast

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rcrl_modules import agents, auxiliary, presets
from rcrl_modules.checks import SettingError
from rcrl_modules.compat import RELEASED_NAMES
from rcrl_modules.envs.atari import find_game
from rcrl_modules.envs.distractors import find_distracted
from rcrl_modules.envs.dmc import find_dmc_task
from rcrl_modules.envs.tasks import SUITES
from rcrl_modules.settings import dotted, nested, plain
from rcrl_modules.training.plan import make_plan
from rcrl_modules.training.settings import RunSettings

# Each recipe's suite, its agent, what refuses another suite's task, and its default task.
RECIPES = {
    "sac_dmc": ("dmc", "sac", find_dmc_task, "walker-walk"),
    "rainbow_atari": ("atari", "rainbow", find_game, "ms_pacman"),
}
# The columns of the published tables, by suite.
METHODS = {
    "dmc": {
        "pixel_sac": {"aux": "none", "obs": "pixels"},
        "curl": {"aux": "curl", "obs": "pixels"},
        "rcrl": {"aux": "rcrl", "obs": "pixels"},
        "spr": {"aux": "spr", "obs": "pixels"},
        "state_sac": {"aux": "none", "obs": "state"},
    },
    "atari": {
        "simple": {"aux": "none", "agent": "simple"},
        "rainbow": {"aux": "none", "network": "rainbow"},
        "erainbow": {"aux": "none", "network": "erainbow"},
        "erainbow_sa": {"aux": "none", "network": "erainbow_sa"},
        "curl": {"aux": "curl", "network": "erainbow"},
        "rcrl": {"aux": "rcrl", "network": "erainbow_sa"},
        "rcrl_curl": {"aux": "rcrl_curl", "network": "erainbow_sa"},
    },
}
# Hydra's groups. Not files, because Windows cannot check out a folder named "aux".
GROUPS = {
    "aux": ["none", *auxiliary.SHIPPED, "rcrl_curl", "rcrl_spr"],
    "agent": [],
    "preset": [*presets.PRESETS],
    "obs": ["pixels", "state"],
    "network": [name for networks in presets.NETWORKS.values() for name in networks],
    "method": [*dict.fromkeys(name for methods in METHODS.values() for name in methods)],
    "form": [*presets.FORMS],
}
CHOSEN = "chosen."  # A choice goes under here, since `aux` and `agent` also hold settings.
UNSET = "${default:"
OVERRIDE = re.compile(r"([\w.]+)=(.*)", re.DOTALL)
NOT_TEXT = re.compile(r"[+-]?[\d_.]+(e[+-]?\d+)?|true|false|inf|nan", re.IGNORECASE)


class NoTaskError(SettingError):
    pass


def prepare(recipe: str, arguments: list[str]) -> list[str]:
    """Registers the config for this command line, and returns that line as Hydra must get it."""
    store, keys = ConfigStore.instance(), _keys(recipe)
    for group, names in GROUPS.items():
        for name in names:
            store.store(name, nested({CHOSEN + group: name}), group=group, package="_global_")
    arguments, shipped = [*map(_rewritten, arguments)], tuple(keys)
    for match in filter(None, map(OVERRIDE.fullmatch, arguments)):
        # Hydra would refuse a plug-in's settings, and its advice for a typo is wrong.
        key = match[1]
        if any(key.startswith(f"{known}.") for known in shipped):
            (nearest,) = difflib.get_close_matches(key, shipped, n=1, cutoff=0)
            raise SettingError(f"there is no setting {key}. The nearest is {nearest}")
        clashes = any(f"{a}.".startswith(f"{b}.") for k in keys for a, b in ((k, key), (key, k)))
        if not (clashes or key.startswith("hydra.") or key in (*GROUPS, "sweep", "runs_per_gpu")):
            keys.append(key)
    values = {key: f"{UNSET}{recipe},{key}}}" for key in keys}
    own = {"run_dir": None, "output_root": "runs", "runs_per_gpu": None}
    store.store("settings", nested(values | own))
    given = {argument.partition("=")[0] for argument in arguments if not argument.endswith("=null")}
    if "runs_per_gpu" in given:  # It implies a sweep, and joblib unless a launcher is named.
        implied = {"hydra.mode": "MULTIRUN", "hydra/launcher": "joblib"}
        place = next(n for n, argument in enumerate(arguments) if "runs_per_gpu=" in argument)
        arguments[place:place] = [f"{k}={v}" for k, v in implied.items() if k not in given]
    shows_config = any(re.match(r"-h$|-c$|--help|--cfg", argument) for argument in arguments)
    return arguments + ["--resolve"] * (shows_config and "--resolve" not in arguments)


def train_arguments(recipe: str, config: DictConfig, *, resolve: bool = True) -> dict[str, Any]:
    """What the user has given, by dotted name. Without `resolve`, interpolations are left out."""
    given = {}
    for key, value in dotted(cast(dict, OmegaConf.to_container(config))).items():
        if "${" not in str(value):
            given[key] = value
        elif resolve and not str(value).startswith(UNSET):
            given[key] = _select(config, key)
    given.pop("runs_per_gpu", None)  # The sweep's own.
    for key in [key for key in given if key.startswith(CHOSEN)]:
        given[key.removeprefix(CHOSEN)] = given.pop(key)
    if recipe in RECIPES:
        *_, find, task = RECIPES[recipe]
        task, named = find_distracted(str(given.get("task", task)), find)
        given = {"preset": "paper"} | given | {"task": task + (f"+{named}" if named else "")}
    if given.get("task") is None:
        raise NoTaskError("name a task, such as task=gym:Pendulum-v1 or task=walker-walk")
    given["task"] = str(given["task"])
    method = _method(given["task"], name) if (name := given.pop("method", None)) else {}
    is_state = (method | given).get("obs") == "state"  # State SAC, unless aux says otherwise.
    return {"aux": "none" if is_state else "rcrl"} | method | given


def _rewritten(argument: str) -> str:
    if not (match := OVERRIDE.fullmatch(argument)):
        return argument
    key, value = match.groups()
    if key in ("run_dir", "output_root") and NOT_TEXT.fullmatch(value):
        return f"{key}='{value}'"  # Hydra would read 2026_01_02 as a number.
    if key in GROUPS and not (set(value.split(",")) <= set(GROUPS[key]) or "glob(" in value):
        return CHOSEN + argument
    return argument


def _keys(recipe: str) -> list[str]:
    run, losses = RunSettings(), {name: kind() for name, kind in auxiliary.SHIPPED.items()}
    if recipe in RECIPES:
        suite, agent = SUITES[RECIPES[recipe][0]][0], agents.SHIPPED[RECIPES[recipe][1]]
        run.env, run.model, run.agent = suite(), agent.Model(), agent()
    keys = [*dotted(plain(run)), *dotted(plain(losses), "aux.")]
    return [RELEASED_NAMES.get(k, k) for k in keys if k not in ("env", "model", "agent")]


def _method(task: str, name: str) -> dict[str, str]:
    methods = METHODS.get(make_plan({"task": task}).task.suite, {})
    if name not in methods:
        raise SettingError(f"on {task}, method must be one of {[*methods]}; got {name!r}")
    return methods[name]


def _select(config: DictConfig, key: str) -> Any:
    try:
        value = OmegaConf.select(config, key, throw_on_missing=True)
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    except OmegaConfBaseException as error:
        raise SettingError(f"{key}: {str(error).splitlines()[0]}") from None


@lru_cache(1)  # --help asks for each setting in turn.
def _settings(given: str) -> dict[str, Any]:
    plan = make_plan(json.loads(given))
    return dotted(plan.spelt_out(plan.shipped))


def _default(recipe: str, key: str, *, _root_: DictConfig) -> Any:
    config = OmegaConf.masked_copy(_root_, [str(key) for key in _root_ if key != "hydra"])
    try:
        return _settings(json.dumps(train_arguments(recipe, config, resolve=False))).get(key)
    except NoTaskError:
        return "by the task"


OmegaConf.register_new_resolver("default", _default, replace=True)
