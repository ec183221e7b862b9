"""From a task's name, or the user's function, to its simulators."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from rcrl_modules.checks import SettingError, check_choice
from rcrl_modules.envs.atari import AtariSettings, AtariSimulator, games
from rcrl_modules.envs.distractors import DISTRACTORS, Distracted, find_distracted
from rcrl_modules.envs.dmc import DMCSettings, DMCSimulator, dmc_tasks
from rcrl_modules.envs.gym import PREFIX, GymSettings, GymSimulator, open_env
from rcrl_modules.envs.read_spaces import read_actions
from rcrl_modules.envs.simulator import Simulator, match_task
from rcrl_modules.extras import require
from rcrl_modules.imports import import_object, is_importable, name_of, with_details
from rcrl_modules.settings import plain

Source = str | Callable[[], Any]
SUITES: dict[str, tuple[type, Callable[..., Simulator]]] = {
    "atari": (AtariSettings, AtariSimulator),
    "dmc": (DMCSettings, DMCSimulator),
    "gym": (GymSettings, GymSimulator),
}
NAMED = {"ale_py": ("atari", games), "dm_control": ("dmc", dmc_tasks)}


@dataclass(frozen=True)
class Task:
    base: str  # Its name without the distractor.
    suite: str
    source: Source
    discrete: bool
    distractor: str | None = None
    limit: int | None = None  # Gymnasium's, on an episode's steps.

    @property
    def name(self) -> str:
        return f"{self.base}+{self.distractor}" if self.distractor else self.base

    def arguments(self, run: Any) -> dict[str, Any]:
        """Plain values, from which `make_simulator` builds this task as `run` sets it."""
        arguments = {"suite": self.suite, "task": self.base, "settings": plain(run.env)}
        if self.distractor:
            arguments["distractor"] = [self.distractor, run.distractor_strength]
        if self.suite == "dmc":
            size = run.model.image_size * (100 if run.augment == "crop" else 84) // 84
            return arguments | {"render_size": size if run.obs == "pixels" else None}
        return arguments | ({"pixels": run.obs == "pixels"} if self.suite == "gym" else {})

    def simulator(self, run: Any) -> Simulator:
        return make_simulator(**self.arguments(run), source=self.source)


def make_simulator(
    suite: str,
    task: str,
    settings: dict[str, Any],
    source: Source | None = None,
    distractor: tuple[str, float | None] | None = None,
    **others: Any,
) -> Simulator:
    """`source` stands in for the task of that name."""
    if source is None and suite == "gym" and not is_importable(task):
        raise SettingError(
            f"the task {task} has no name that can be imported. Name it with --task, as in "
            "--task path/to/file.py:make_env, or from Python use run.evaluate()"
        )
    schema, simulator = SUITES[suite]
    built = simulator(_imported(source or task), schema(**settings), **others)
    return Distracted(built, *distractor) if distractor else built


def find_task(task: Any, distractor: Any = None) -> Task:
    if isinstance(task, Task):
        return task
    found, named = find_distracted(task, _find_plain)
    if distractor is not None:
        check_choice("distractor", distractor := str(distractor).lower(), ["none", *DISTRACTORS])
        if named not in (None, distractor):
            raise SettingError(f"the task's name has +{named}, and distractor={distractor}")
        named = None if distractor == "none" else distractor
    return replace(found, distractor=named)


def _find_plain(task: Any) -> Task:
    if isinstance(task, str) and ":" not in task:
        return _find_named(task)
    source = _imported(task)
    if not (isinstance(source, str) or callable(source)) or _is_env(source):
        raise SettingError(
            f"task must be a name, or a function that makes a new environment each time, such as "
            f"lambda: MyEnv(); got a {type(source).__name__}"
        )
    env = open_env(source)
    try:
        discrete = read_actions(env.action_space, 1.0).discrete
    finally:
        env.env.close()
    is_lambda = getattr(task, "__name__", None) == "<lambda>"
    name = with_details(env.name, task) if is_lambda else name_of(task)
    return Task(name, "gym", source, discrete, limit=env.limit)


def _find_named(name: str) -> Task:
    installed = [suite for package, suite in NAMED.items() if find_spec(package)]
    known: dict[str, str] = {}
    problem = f"unknown task {name!r}"
    for suite, names in installed:  # One at a time, since dm_control is slow to import.
        known |= dict.fromkeys(names(), suite)
        try:
            found = match_task(name, known)
        except SettingError as error:
            problem = str(error)
        else:
            return Task(found, suite, found, discrete=suite == "atari")
    problem += f". For a Gymnasium environment, write {PREFIX}{name}"
    for package, (extra, _) in NAMED.items():
        try:
            require(extra, package)
        except SettingError as error:
            problem += f". For its tasks, {error}"
    raise SettingError(problem)


def _imported(source: Any) -> Any:
    is_function = isinstance(source, str) and ":" in source and not source.startswith(PREFIX)
    return import_object(source) if is_function else source


def _is_env(source: Any) -> bool:
    return not isinstance(source, type) and hasattr(source, "reset")  # TorchRL's are callable.
