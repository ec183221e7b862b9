"""Redraw the tables and figures of docs/results.md and the README from benchmarks/results/.

Usage: python -m benchmarks.draw_results
"""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.record_runs import (
    RESULTS,
    Row,
    as_override,
    check_agreement,
    read_rows,
    run_name,
    settings_of,
    variant_of,
)
from rcrl_modules.analysis.representation_plots import cosine_figure
from rcrl_modules.checks import SettingError
from rcrl_modules.report.figures import learning_curves
from rcrl_modules.report.intervals import Estimate, difference, mean
from rcrl_modules.report.markup import Table, markdown_table, markdown_text
from rcrl_modules.report.methods import Method, read_methods
from rcrl_modules.report.runs import Run, name_key
from rcrl_modules.report.suites import ATARI
from rcrl_modules.report.tables import decimals
from rcrl_modules.settings import dotted
from rcrl_modules.training.plan import make_plan
from rcrl_recipes.cli import short_errors

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")
FIGURES = ROOT / "docs" / "figures"
BLOCK = re.compile(r"(<!-- make results: (\S+) -->\n)(?:(?!<!--).)*(<!-- end -->)?", re.DOTALL)
INTERVALS = (
    "Intervals are 95%: Student's for a mean over seeds, here and in the figures' bands, and\n"
    "Welch's for a difference. The last column pairs the seeds that both methods have, since a\n"
    "seed fixes the first weights and the environment. The curve mean is over all of a run's\n"
    "evaluations."
)


class Comparison(NamedTuple):
    """The methods of one variant on one task, which share a table and a figure."""

    task: str
    variant: str
    methods: list[Method]

    @property
    def title(self) -> str:
        return f"{self.task} ({self.variant})" if self.variant else self.task

    @property
    def name(self) -> str:
        """Of its figure's file, and of its table in a page."""
        return re.sub(r"[^\w+=.-]+", "-", self.title).strip("-.")

    @property
    def places(self) -> int:
        runs = [run for method in self.methods for run in method.runs[self.task]]
        return decimals(np.array([x for run in runs for x in run.curve.values()]), digits=3)


def mean_text(scores: np.ndarray, places: int) -> str:
    value, _, high = mean(scores)
    return f"{value:z,.{places}f}" + ("" if high is None else f" ± {high - value:,.{places}f}")


def difference_text(estimate: Estimate, places: int) -> str:
    value, low, high = (None if x is None else f"{x:+z,.{places}f}" for x in estimate)
    return f"{value} (one seed)" if low is None else f"{value} ({low} to {high})"


def _paired_text(ours: list[Run], theirs: list[Run], places: int) -> str:
    gains = [a.score - b.score for a in ours for b in theirs if a.seed == b.seed]
    return difference_text(mean(np.array(gains)), places) if gains else ""


def _measures(method: Method, task: str) -> np.ndarray:
    """By seed: the final score, and the mean of all evaluations."""
    runs = sorted(method.runs[task], key=lambda run: int(run.seed))
    return np.array([(run.score, np.mean([*run.curve.values()])) for run in runs]).T


def _published(method: Method, task: str) -> str:
    found = (
        p for p in method.suite.published if (p.method, p.env_steps) == (method.name, method.budget)
    )
    return next((f"{p.scores[task]:,.0f}" for p in found if task in p.scores), "")


def _table(header: list[str], body: list[list[str]]) -> str:
    return markdown_table(Table(header, body, [], ""))


def score_table(comparison: Comparison) -> str:
    body, task, places = [], comparison.task, comparison.places
    for method in comparison.methods:
        final, curve = _measures(method, task)
        means = mean_text(final, places), mean_text(curve, places)
        each = "; ".join(f"{score:z,.{places}f}" for score in final)
        body.append([method.name, *means, each, _published(method, task)])
    return _table(["Method", "Final score", "Curve mean", "Final score by seed", "Published"], body)


def difference_tables(comparisons: list[Comparison]) -> str:
    """A table for each variant, of its RCRL minus its other methods."""
    bodies = defaultdict(list)
    for comparison in comparisons:
        (task, _, (rcrl, *others)), places = comparison, comparison.places
        for other in others if _is_rcrl(rcrl) else ():
            pairs = zip(_measures(rcrl, task), _measures(other, task), strict=True)
            cells = [difference_text(difference(*pair), places) for pair in pairs]
            paired = _paired_text(rcrl.runs[task], other.runs[task], places)
            bodies[rcrl.name].append([f"{other.name}, {task}", *cells, paired])
    columns = ["Final score", "Curve mean", "Final score, paired by seed"]
    return "".join(_table([f"{name} minus", *columns], bodies[name]) for name in sorted(bodies))


def _is_rcrl(method: Method) -> bool:
    return method.name in ("RCRL", f"RCRL ({variant_of(method.name)})")


def tuning_table(rows: list[Row]) -> str:
    body = [
        [
            run_name(row),
            settings_of(row)["preset"],
            " ".join(_changed_settings(row)),
            f"{int(row['env_steps']):,}",
            f"{float(row['score']):,.0f}",
            _minutes([row]),
        ]
        for row in rows
    ]
    header = ["Run", "Preset", "Settings unlike the preset's", "Env steps", "Score", "Minutes"]
    return _table(header, body)


def settings_table(rows: list[Row]) -> str:
    """One row for each reported method and task. Its seeds share their settings."""
    groups = defaultdict(list)
    for row in rows:
        groups[f"{row['method']}, {row['task']}"].append(row)
    body = [
        [
            name,
            settings_of(runs[0])["preset"],
            " ".join(_changed_settings(runs[0])),
            "; ".join(row["seed"] for row in runs),
            _minutes(runs),
        ]
        for name, runs in groups.items()
    ]
    return _table(["Runs", "Preset", "Settings unlike the preset's", "Seeds", "Minutes each"], body)


def _minutes(rows: list[Row]) -> str:
    """A range, since a mean over different machines describes no run."""
    minutes = [round(float(row["training_hours"]) * 60) for row in rows]
    return " to ".join(map(str, sorted({min(minutes), max(minutes)})))


@cache  # Most rows share their choices.
def _defaults(task: str, **choices: str) -> dict[str, object]:
    given = {name: value for name, value in choices.items() if value != "null"}
    return dotted(make_plan({"task": task, **given}).stored)


def _changed_settings(row: Row) -> list[str]:
    used = settings_of(row)
    if ":" in row["task"]:  # Its defaults would take the user's code to find.
        return ["see runs.csv"]
    choices = {name: used[name] for name in ("preset", "obs", "network", "aux.name", "agent.name")}
    defaults = _defaults(row["task"], **choices)
    return [
        f"{name}={value}"
        for name, value in used.items()
        if not (name.startswith("aux.") and used["aux.name"] == "none")
        and (name, value) != ("aux.threshold", "null")  # The page says so once.
        and value != as_override(defaults.get(name, value))
    ]


def blocks(results: Path = RESULTS) -> dict[str, str]:
    """The Markdown for each place that a page may mark."""
    check_agreement(results)
    comparisons = reported(results)
    tables = {comparison.name: score_table(comparison) for comparison in comparisons}
    parts = [
        f"### {markdown_text(c.title)}\n\n{tables[c.name]}![Curves](figures/{c.name}.png)\n"
        for c in comparisons
    ]
    if differences := difference_tables(comparisons):
        parts.append(f"### Differences\n\n{differences}{INTERVALS}\n")
    if _pair_curves(results):
        parts.append("### Representation\n\n![Cosine similarities](figures/representation.png)\n")
    if tables:
        parts.append(f"### Settings and time\n\n{settings_table(read_rows(results / 'runs.csv'))}")
    return tables | {
        "reported": "\n".join(parts) or "No run has been reported yet.\n",
        "tuning": tuning_table(read_rows(results / "tuning.csv")),
    }


def reported(results: Path) -> list[Comparison]:
    """Each task is read alone, since a method is renamed if its tasks differ in budget.

    RCRL comes first, so that it has the same colour in every figure.
    """
    path, comparisons = results / "scores.csv", []
    for task in dict.fromkeys(row["task"] for row in read_rows(path)):
        variants = defaultdict(list)
        for method in read_methods([path], [task])[0]:
            variants[name_key(variant_of(method.name))].append(method)
        for _, methods in sorted(variants.items()):
            methods.sort(key=lambda m: (not _is_rcrl(m), m.name.startswith("RCRL"), m.name))
            comparisons.append(Comparison(task, variant_of(methods[0].name), methods))
    names = [comparison.name.lower() for comparison in comparisons]
    if clashing := [c.title for c in comparisons if names.count(c.name.lower()) > 1]:
        raise SettingError(f"{' and '.join(clashing)} would share a figure's file. Rename one")
    return comparisons


def redrawn(page: str, tables: dict[str, str]) -> str:
    def fill(match: re.Match[str]) -> str:
        start, name, end = match.groups()
        if name not in tables:
            raise SettingError(f"a page asks for {name!r}, and there are only {', '.join(tables)}")
        if end is None:
            raise SettingError(f"{start.strip()} has no <!-- end -->")
        return start + tables[name] + end

    return BLOCK.sub(fill, page)


def figures(results: Path = RESULTS) -> dict[str, Figure | None]:
    """Each comparison's learning curves, and the representation figure."""
    drawn = {c.name: learning_curves(c.methods) for c in reported(results)}
    curves = _pair_curves(results)
    return drawn | {"representation": cosine_figure(curves) if curves else None}


def _pair_curves(results: Path) -> dict[str, dict[str, list[list[Row]]]]:
    """By game and method, each seed's rows."""
    seeds = defaultdict(list)
    for row in read_rows(results / "pairs.csv"):
        if row["task"] in ATARI.scales and row["method"] in ("RCRL", "ERainbow-sa"):
            seeds[row["task"], row["method"], row["seed"]].append(row)
    curves = defaultdict(lambda: defaultdict(list))
    for (task, method, _), rows in sorted(seeds.items(), reverse=True):
        curves[task][method].append(rows)
    return curves


@short_errors()
def main() -> None:
    tables = blocks()
    for page in PAGES:
        page.write_text(redrawn(page.read_text(encoding="utf-8"), tables), encoding="utf-8")
    for name, figure in figures().items():
        if figure is not None:
            figure.savefig(FIGURES / f"{name}.png", dpi=120)
    print("Redrew the marked tables and the figures. Check that the prose beside them still holds.")


if __name__ == "__main__":
    main()
