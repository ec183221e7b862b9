"""Decides which runs may be averaged as one method, and says what is missing."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rcrl_modules.checks import SettingError
from rcrl_modules.report.runs import WIDE_TABLE, Run, find_run_folders, name_key, read_run_folder
from rcrl_modules.report.score_tables import read_table
from rcrl_modules.report.suites import ATARI, SUITE_OF, SUITES, Suite

# Action repeats and evaluation intervals differ by task, so a table's ends do too: DrQ's 500k
# curves end at 496,000 on four tasks of six.
SAME_BUDGET = 0.01


@dataclass
class Method:
    """Finished runs that differ only in task and seed."""

    name: str
    suite: Suite
    budget: int | None
    runs: dict[str, list[Run]]  # By task, in the suite's order.

    @property
    def is_means(self) -> bool:
        """Whether a task's one score is a mean over seeds that we do not have."""
        return next(iter(self.runs.values()))[0].kind == WIDE_TABLE

    def scores(self, task: str) -> np.ndarray:
        """Sorted, so that rounding does not depend on the order of the input."""
        return np.sort([run.score for run in self.runs[task]])

    def normalised(self) -> dict[str, np.ndarray]:
        return {task: self.suite.normalise(task, self.scores(task)) for task in self.runs}


def read_methods(
    paths: Iterable[Path], tasks: Collection[str] = ()
) -> tuple[list[Method], list[str]]:
    """The methods in run folders and tables, on `tasks` or on all, and notes for the reader."""
    notes: list[str] = []
    runs = _read_runs(paths, notes)
    if absent := [task for task in tasks if all(run.task != task for run in runs)]:
        raise SettingError(f"no run is on {', '.join(absent)}")
    groups = defaultdict(list)
    for run in runs:
        if tasks and run.task not in tasks:
            continue
        what = f"{run.method} on {run.task}, seed {run.seed} ({run.source})"
        if run.task not in SUITE_OF:
            notes.append(f"Left out: {what}. Of Atari, only the 26 games of Atari-100k count.")
        elif not run.is_finished:
            notes.append(
                f"Unfinished and left out: {what}, at {run.end:,} of {run.budget:,} env_steps."
            )
        else:
            groups[SUITE_OF[run.task], name_key(run.method)].append(run)
    if not groups:
        raise SettingError("\n".join(["there is no finished run to report.", *notes]))

    methods = []
    for suite in SUITES:
        found = [
            m
            for (s, _), group in groups.items()
            if s is suite
            for m in _methods(suite, group, notes)
        ]
        if repeated := [
            name for name, count in Counter(m.name for m in found).items() if count > 1
        ]:
            raise SettingError(f"two different methods would be called {repeated[0]}. Rename one")
        if found:
            notes += _gaps(suite, found)
        methods += found
    return methods, notes


def tasks_of(methods: list[Method]) -> list[str]:
    """The tasks that any of one suite's methods has."""
    return [task for task in methods[0].suite.scales if any(task in m.runs for m in methods)]


def is_same_budget(one: int, other: int) -> bool:
    return abs(one - other) <= SAME_BUDGET * max(one, other)


def _read_runs(paths: Iterable[Path], notes: list[str]) -> list[Run]:
    places: dict[Path, Path] = {}  # Overlapping arguments name a run once.
    for path in paths:
        if not path.exists():
            raise SettingError(f"{path} does not exist")
        found = list(find_run_folders(path)) if path.is_dir() else [path]
        if not found:
            raise SettingError(f"no run folder is in {path}. Name a score table by its file")
        places |= {place.resolve(): place for place in found}
    runs = []
    for place in places.values():
        runs += [read_run_folder(place)] if place.is_dir() else read_table(place, notes)
    return runs


def _methods(suite: Suite, runs: list[Run], notes: list[str]) -> list[Method]:
    """The methods among the runs of one name."""
    name = runs[0].method
    if len(spellings := dict.fromkeys(run.method for run in runs)) > 1:
        notes.append(f"{' and '.join(spellings)} are read as one name.")
    methods = []
    for labels, group in _split(runs, ["kind", "preset", "budget", *_setting_names(runs)]):
        by_task: dict[str, dict[str, Run]] = defaultdict(dict)
        for run in group:
            if (first := by_task[run.task].setdefault(run.seed, run)) is not run:
                what = f"{name}, {run.task}, seed {run.seed}"
                if run.settings is None or run.curve != first.curve:
                    raise SettingError(f"{run.source}: duplicate of {first.source}: {what}")
                notes.append(f"{run.source} repeats {first.source} exactly, and counts once.")
        methods.append(
            Method(
                f"{name} ({', '.join(labels)})" if labels else name,
                suite,
                max(run.budget or 0 for run in group) or None,
                {task: list(by_task[task].values()) for task in suite.scales if task in by_task},
            )
        )
    if len(methods) > 1:
        apart = "; ".join(method.name for method in methods)
        notes.append(f"The {suite.name} runs of {name} differ, and are reported apart: {apart}.")
    return methods


def _setting_names(runs: list[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.settings or ()))


def _split(runs: list[Run], traits: list[str]) -> Iterator[tuple[list[str], list[Run]]]:
    """Groups that agree on every trait, each labelled with only what it takes to tell it apart."""
    for index, trait in enumerate(traits):
        parts = defaultdict(list)
        for run, value in zip(runs, _values(runs, trait), strict=True):
            parts[value].append(run)
        if len(parts) > 1:
            for value, part in parts.items():
                for labels, group in _split(part, traits[index + 1 :]):
                    yield [_label(trait, value), *labels], group
            return
    yield [], runs


def _values(runs: list[Run], trait: str) -> list[Any]:
    if trait in ("kind", "preset"):
        return [getattr(run, trait) for run in runs]
    if trait != "budget":
        return [(run.settings or {}).get(trait) for run in runs]
    if runs[0].settings is not None:  # A run folder states its budget.
        return [run.budget for run in runs]
    rounded: dict[int | None, int] = {}
    largest = 0
    for budget in sorted({run.budget for run in runs if run.budget}, reverse=True):
        largest = rounded[budget] = largest if is_same_budget(budget, largest) else budget
    return [rounded.get(run.budget) for run in runs]


def _label(trait: str, value: Any) -> str:
    if trait == "kind":
        return value
    if trait == "preset":
        return value or "no preset"
    if trait == "budget":
        return f"{value:,} steps" if value else "no env_steps"
    return f"{trait}={'null' if value is None else value}"


def _gaps(suite: Suite, methods: list[Method]) -> Iterator[str]:
    """What makes one suite's figures less than a like-for-like comparison."""
    tasks = tasks_of(methods)
    if suite is ATARI and (absent := [task for task in suite.scales if task not in tasks]):
        yield f"Only {len(tasks)} of Atari-100k's 26 games are here. Missing: {', '.join(absent)}."
    budgets = [method.budget for method in methods if method.budget]
    if budgets and not is_same_budget(min(budgets), max(budgets)):
        each = "; ".join(f"{method.name} {method.budget:,}" for method in methods if method.budget)
        yield f"The {suite.name} methods have different budgets of env_steps: {each}."
    if means := [method.name for method in methods if method.is_means]:
        yield f"A wide table has one score per task, so these have no interval: {', '.join(means)}."
    for method in methods:
        if missing := [task for task in tasks if task not in method.runs]:
            yield (
                f"{method.name} is missing {', '.join(missing)}. Its aggregates cover only its "
                "own tasks, so do not rank it by them."
            )
        seeds = {task: len(runs) for task, runs in method.runs.items()}
        if not method.is_means and (single := [task for task in seeds if seeds[task] == 1]):
            yield f"{method.name} has a single seed on {', '.join(single)}, so no interval."
        if (fewest := min(seeds.values())) != (most := max(seeds.values())):
            yield (
                f"{method.name} has {fewest} to {most} seeds per {suite.name} task. IQM and "
                "optimality gap pool runs, so the tasks with more seeds weigh more."
            )
