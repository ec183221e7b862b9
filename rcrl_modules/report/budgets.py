"""How long a table's runs were meant to be. A table says only where each one ends."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from rcrl_modules.report.runs import Run, name_key
from rcrl_modules.report.task_names import task_key

SAME_BUDGET = 0.01
# Ends within NEAR of each other count as one, and beyond FAR never. Between, spacing decides.
NEAR, FAR = 0.05, 0.2


def is_same_budget(one: int, other: int) -> bool:
    return abs(one - other) <= SAME_BUDGET * max(one, other)


def infer_budgets(runs: list[Run]) -> None:
    """Seeds that end together are finished. A curve that ends alone, before others, is not."""
    tasks = defaultdict(list)
    for run in sorted(runs, key=lambda run: -run.end):
        tasks[name_key(run.method), task_key(run.task), run.preset].append(run)
    for seeds in tasks.values():
        for group in _ending_together(seeds):
            for run in group:
                is_cut_short = len(group) == 1 and (len(run.curve) > 1 or run.end == 0)
                run.budget = (seeds[0] if is_cut_short else run).end or None


def shared_budgets(runs: list[Run]) -> list[int | None]:
    """For each finished run, the largest end among those that count as the same as its own."""
    tasks = defaultdict(list)
    for run in sorted(runs, key=lambda run: -run.end):
        tasks[run.task].append(run)
    groups = [group for seeds in tasks.values() for group in _ending_together(seeds)]
    budgets: dict[int, int | None] = {}
    longest, seen = max(runs, key=lambda run: run.end), set[str]()
    for group in sorted(groups, key=lambda group: -group[0].end):
        # Action repeats differ by task, and with them the last evaluation that fits a budget.
        run = group[0]
        if run.task in seen or not _is_near(
            run.end, longest.end, max(map(_spacing, (run, longest)))
        ):
            longest, seen = run, set()
        seen.add(run.task)
        budgets |= dict.fromkeys(map(id, group), longest.budget)
    return [budgets[id(run)] for run in runs]


def cut(run: Run, env_steps: int) -> Run:
    """The run as if `env_steps` were its budget. It is unfinished with no evaluation near that."""
    fitting = [at for at in run.curve if at <= env_steps or is_same_budget(at, env_steps)]
    end = min(fitting, key=lambda at: abs(at - env_steps), default=0)
    # A run that went on has no later evaluation to offer. One that stopped might have had.
    slack = _spacing(run) if run.end > end else _spacing(run) / 2
    curve = {at: score for at, score in run.curve.items() if at <= end}
    return replace(
        run, curve=curve, budget=env_steps, is_near_budget=_is_near(end, env_steps, slack)
    )


def _ending_together(longest_first: list[Run]) -> list[list[Run]]:
    """Seeds evaluate where an episode ends, so their last evaluations lie a little apart."""
    groups = [[longest_first[0]]]
    for run in longest_first[1:]:
        if _is_near(run.end, groups[-1][0].end, _spacing(groups[-1][0]) / 2):
            groups[-1].append(run)
        else:
            groups.append([run])
    return groups


def _spacing(run: Run) -> float:
    return float(np.median(np.diff(sorted(run.curve)))) if len(run.curve) > 1 else 0


def _is_near(end: int, budget: int, slack: float) -> bool:
    return budget - end <= min(max(slack, NEAR * budget), FAR * budget)
