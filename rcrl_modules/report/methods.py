"""Decides which runs may be averaged as one method, and says what is missing."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rcrl_modules.checks import SettingError
from rcrl_modules.report.budgets import cut, is_same_budget, shared_budgets
from rcrl_modules.report.confounds import confounds
from rcrl_modules.report.inputs import read_runs
from rcrl_modules.report.runs import WIDE_TABLE, Run, name_key
from rcrl_modules.report.suites import ATARI, SUITES, Suite, suite_of


@dataclass
class Method:
    """Finished runs that differ only in task and seed."""

    name: str
    suite: Suite
    budget: int | None
    runs: dict[str, list[Run]]  # By task, in alphabetical order.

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
    paths: Iterable[Path], tasks: Collection[str] = (), env_steps: int | None = None
) -> tuple[list[Method], list[str]]:
    """The methods in run folders and tables, and notes for the reader.

    Args:
        tasks: the only ones to read, if any.
        env_steps: where to take the scores, in place of each run's end.
    """
    notes: list[str] = []
    groups: dict[Suite, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for whole in read_runs(paths, tasks, notes):
        run = cut(whole, env_steps) if env_steps and whole.budget else whole
        if run.is_finished:
            groups[suite_of(run.task)][name_key(run.method)].append(run)
        else:
            what = f"{run.method} on {run.task}, seed {run.seed} ({run.source})"
            why = (
                "No evaluation is near the budget, so" if whole.end > run.end else "Unfinished and"
            )
            notes.append(f"{why} left out: {what}, at {run.end:,} of {run.budget:,} env_steps.")
    if not groups:
        raise SettingError("\n".join(["there is no finished run to report.", *notes]))

    methods = []
    for suite in sorted(groups, key=lambda suite: (suite not in SUITES, suite.name)):
        found = [m for runs in groups[suite].values() for m in _methods(suite, runs, notes)]
        if repeated := [
            name for name, count in Counter(m.name for m in found).items() if count > 1
        ]:
            raise SettingError(f"two different methods would be called {repeated[0]}. Rename one")
        notes += _gaps(suite, found)
        notes += confounds((m.name, runs[0]) for m in found for runs in m.runs.values())
        methods += found
    if env_steps and (stepless := dict.fromkeys(m.name for m in methods if not m.budget)):
        notes.append(f"These give no env_steps, and keep their scores: {', '.join(stepless)}.")
    return methods, list(dict.fromkeys(notes))


def tasks_of(methods: list[Method]) -> list[str]:
    return sorted({task for method in methods for task in method.runs})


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
                {task: list(by_task[task].values()) for task in sorted(by_task)},
            )
        )
    if len(methods) > 1:
        apart = "; ".join(method.name for method in methods)
        notes.append(f"The {suite.name} runs of {name} differ, and are reported apart: {apart}.")
    if len({method.budget for method in methods} - {None}) > 1:
        notes.append("--env-steps takes every run's score at one budget.")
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
    if trait == "aux.threshold" and _same_in_effect(runs):
        return [None] * len(runs)
    if trait == "pretrained":
        return _encoders(runs)
    if trait != "budget":
        return _settings(runs, trait)
    # A run folder states its budget, and so does --env-steps.
    if any(run.settings is not None or run.is_near_budget for run in runs):
        return [run.budget for run in runs]
    return shared_budgets(runs)


def _settings(runs: list[Run], name: str) -> list[Any]:
    """Each run's value. Those that a preset derives from the task count as one."""
    pairs = [(run.task, (run.settings or {}).get(name)) for run in runs]
    derived = {pair for pair, run in zip(pairs, runs, strict=True) if name in run.by_task}
    varies = len({value for _, value in derived}) > 1
    is_one_rule = len(dict(derived)) == len(derived)  # A release may have changed it.
    return ["by task" if varies and is_one_rule and pair in derived else pair[1] for pair in pairs]


def _encoders(runs: list[Run]) -> list[Any]:
    """Each run's. Those that one recipe has made, one for each task, count as one."""
    names, made = _settings(runs, "pretrained"), defaultdict(set)
    for run, name in zip(runs, names, strict=True):
        made[run.recipe].add((run.task, name))
    pooled = {r for r, pairs in made.items() if r and 1 < len(pairs) == len(dict(pairs))}
    return [r.recipe if r.recipe in pooled else name for r, name in zip(runs, names, strict=True)]


def _same_in_effect(runs: list[Run]) -> bool:
    """Whether the two rules for a threshold, auto and null, have come to the same on each task."""
    rules = {(run.settings or {}).get("aux.threshold") for run in runs}
    found = {(run.task, run.threshold) for run in runs}
    return rules <= {None, "auto"} and len(found) == len({run.task for run in runs})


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
        yield f"This has only {len(tasks)} of Atari-100k's 26 games. Missing: {', '.join(absent)}."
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
        ends = [run.end for runs in method.runs.values() for run in runs if run.end]
        if ends and method.budget and not is_same_budget(min(ends), method.budget):
            yield (
                f"The {suite.name} runs of {method.name} end at {min(ends):,} to {max(ends):,} "
                f"env_steps, and count as one budget of {method.budget:,}."
            )
        if (fewest := min(seeds.values())) != (most := max(seeds.values())):
            yield (
                f"{method.name} has {fewest} to {most} seeds per {suite.name} task. IQM and "
                "optimality gap pool runs, so the tasks with more seeds weigh more."
            )
