"""The report's tables: scores by task, aggregates, and the raw scores of tasks with no scale."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rcrl_modules.report.budgets import is_same_budget
from rcrl_modules.report.intervals import Estimate, aggregates
from rcrl_modules.report.markup import Bold, Table
from rcrl_modules.report.methods import Method, tasks_of
from rcrl_modules.report.suites import ATARI, Suite

INTERVALS = (
    "In parentheses, the 95% Student's interval over seeds. With few seeds it is wide, and it is "
    "still too narrow if runs now and then fail outright and none of these did."
)


class _Column(NamedTuple):
    heading: str
    scores: Mapping[str, float]
    budget: int | None = None
    seeds: str = ""
    competes: bool = False  # For bold.
    credit: str = ""


def score_table(methods: list[Method]) -> Table:
    """A row per task and a column per method, then the published columns."""
    suite, tasks = methods[0].suite, tasks_of(methods)
    ours = [_column(method) for method in methods]
    published = _published(suite, tasks, ours)
    columns = ours + published
    if suite is ATARI:
        columns.insert(0, _Column("Human", {task: suite.scales[task][1] for task in tasks}))

    body = []
    for task in tasks:
        cells = _cells([column.scores.get(task) for column in columns], columns, "{:z.1f}")
        body.append([task.replace("_", " ").upper() if suite is ATARI else task, *cells])

    # A median over fewer tasks is shown, but it is marked and cannot win.
    partial = [any(task not in column.scores for task in tasks) for column in columns]
    rivals = [
        c._replace(competes=c.competes and not p) for c, p in zip(columns, partial, strict=True)
    ]
    medians = [_median(suite, tasks, column) for column in columns]
    cells = _cells(medians, rivals, "{:z.1%}" if suite is ATARI else "{:z.1f}")
    marked = [f"{cell}†" if p else cell for cell, p in zip(cells, partial, strict=True)]
    footer = [["Median HNS" if suite is ATARI else "Median", *marked]]
    if any(column.seeds for column in columns):
        footer.append(["Seeds", *(column.seeds for column in columns)])
    if any(column.budget for column in columns):
        footer.append(["Env steps", *(f"{c.budget:,}" if c.budget else "" for c in columns)])

    caption = "The final evaluation's score, as a mean over seeds. Medians are over the rows shown."
    if suite is ATARI:
        caption += " HNS is the human-normalised score."
    if len(ours) > 1:
        caption += " Bold is the highest" + (
            " outside the published columns." if published else "."
        )
    if any(partial):
        caption += " † marks a median with tasks missing."
    if published:
        credits = dict.fromkeys(column.credit or suite.credit for column in published)
        caption += f" Published columns: {'; '.join(credits)}."
    header = ["Game" if suite is ATARI else "Task", *(column.heading for column in columns)]
    return Table(header, body, footer, caption)


def aggregate_table(methods: list[Method], estimates: list[dict[str, Estimate]]) -> Table:
    body = [
        [method.name, str(len(method.runs)), *map(format_estimate, metrics.values())]
        for method, metrics in zip(methods, estimates, strict=True)
    ]
    caption = f"In {methods[0].suite.unit}."
    if any(metrics["mean"].low is not None for metrics in estimates):
        caption += f" {INTERVALS}"
    return Table(["Method", "Tasks", "IQM", "Median", "Mean", "Optimality gap"], body, [], caption)


def raw_table(methods: list[Method]) -> Table:
    """A row per task and method, since each task has its own scale and budget."""
    body = []
    for method in methods:
        task = method.suite.name
        scores = np.concatenate([m.scores(task) for m in methods if m.suite is method.suite])
        estimates, places = aggregates([method.scores(task)]), decimals(scores, digits=4)
        seeds = "" if method.is_means else str(len(method.runs[task]))
        cells = [format_estimate(estimates[metric], places) for metric in ("mean", "iqm")]
        budget = f"{method.budget:,}" if method.budget else ""
        body.append([task, method.name, seeds, budget, *cells])
    caption = "The final evaluation's raw score. With no known scale, these tasks are never pooled."
    if any(len(runs) > 1 for method in methods for runs in method.runs.values()):
        caption += f" {INTERVALS}"
    return Table(["Task", "Method", "Seeds", "Env steps", "Mean", "IQM"], body, [], caption)


def decimals(scores: np.ndarray, digits: int) -> int:
    """The places that show the largest score to so many digits."""
    return max(digits - 1 - math.floor(math.log10(np.abs(scores).max() or 1)), 0)


def places_from_tie(ends: Sequence[float | None], tie: float, places: int) -> int:
    """Up to three more places, so that an interval's ends show which side of a tie they are on."""
    apart = [float(end) for end in ends if end is not None and end != tie]
    more = range(places, places + 4)
    return next((n for n in more if all(round(end, n) != tie for end in apart)), more[-1])


def format_estimate(estimate: Estimate, places: int = 3) -> str:
    value, low, high = (None if x is None else f"{x:z.{places}f}" for x in estimate)
    return f"{value}" if low is None else f"{value} ({low}, {high})"


def _column(method: Method) -> _Column:
    counts = sorted({len(runs) for runs in method.runs.values()})
    seeds = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    means = {task: float(method.scores(task).mean()) for task in method.runs}
    return _Column(method.name, means, method.budget, "" if method.is_means else seeds, True)


def _published(suite: Suite, tasks: list[str], ours: list[_Column]) -> list[_Column]:
    """Those at one of our budgets, or all if there are none. No column is shown twice."""
    budgets = [column.budget for column in ours if column.budget]
    agents = {re.split(r" \(|, | with ", c.heading)[0].rpartition(" on ")[2] for c in ours}
    shown = [p for p in suite.published if not p.credit or p.method in agents]
    matching = [p for p in shown if any(is_same_budget(p.env_steps, b) for b in budgets)]
    columns = []
    for method, env_steps, all_scores, credit in matching or shown:
        scores = {task: all_scores[task] for task in tasks if task in all_scores}
        is_input = any(c.scores == scores and method.lower() in c.heading.lower() for c in ours)
        if scores and not is_input:
            columns.append(
                _Column(
                    f"{method} (published)",
                    scores,
                    env_steps,
                    credit=credit and f"{method} from {credit}",
                )
            )
    return columns


def _median(suite: Suite, tasks: list[str], column: _Column) -> float:
    scores = {task: np.array(column.scores[task]) for task in tasks if task in column.scores}
    if suite is ATARI:
        scores = {task: suite.normalise(task, score) for task, score in scores.items()}
    return float(np.median(list(scores.values())))


def _cells(values: Sequence[float | None], columns: list[_Column], form: str) -> list[str]:
    pairs = list(zip(values, columns, strict=True))
    rivals = [value for value, column in pairs if column.competes and value is not None]
    best = form.format(max(rivals)) if len(rivals) > 1 else None
    texts = [("" if value is None else form.format(value), column) for value, column in pairs]
    return [Bold(text) if text == best and column.competes else text for text, column in texts]
