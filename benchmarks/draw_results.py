"""Redraw the table and figure of docs/results.md and the README from benchmarks/results/.

Usage: python -m benchmarks.draw_results
"""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.record_runs import RESULTS, Row, check_agreement, read_rows, settings_of, variant_of
from rcrl_modules.agents import SHIPPED
from rcrl_modules.checks import SettingError
from rcrl_modules.report.figures import learning_curves
from rcrl_modules.report.intervals import Estimate, difference, mean, mean_difference
from rcrl_modules.report.markup import Table, markdown_table
from rcrl_modules.report.methods import Method, read_methods
from rcrl_modules.report.runs import name_key
from rcrl_modules.report.suites import CONTROL
from rcrl_modules.report.tables import decimals, places_from_tie
from rcrl_recipes.cli import short_errors

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")
FIGURE = ROOT / "docs" / "figures" / "results.png"
BLOCK = re.compile(r"(<!-- make results: (\S+) -->\n)(?:(?!<!--).)*(<!-- end -->)?", re.DOTALL)
HEADLINE: tuple[str, ...] = ("cartpole-swingup", "cartpole-swingup+noise")
HEADLINE += ("ball_in_cup-catch+noise", "reacher-easy+noise")
SHUFFLED = " with shuffled labels"
HEADER = ["Task", "Method", "Seeds", "Final score", "Minus its baseline", "The same, over training"]
HEADER += ["Published", "Minutes"]


class Entry(NamedTuple):
    """One method's runs on one task."""

    task: str
    method: Method
    rows: list[Row]

    @property
    def scores(self) -> np.ndarray:
        return self.method.scores(self.task)

    @property
    def curve_means(self) -> np.ndarray:
        """Each run's mean over its evaluations after the start. It shows a faster rise."""
        curves = (run.curve for run in self.method.runs[self.task])
        return np.array([fmean(score for at, score in curve.items() if at) for curve in curves])

    @property
    def base(self) -> tuple[str, ...]:
        """What it shares with its baseline."""
        used = settings_of(self.rows[0])
        names = ("agent.name", "obs", "network")
        return self.task, name_key(variant_of(self.method.name)), *(used[name] for name in names)

    @property
    def is_baseline(self) -> bool:
        used = settings_of(self.rows[0])
        own = getattr(SHIPPED.get(used["agent.name"]), "_losses", ())
        return used["aux.name"] == ("_".join(own) or "none") and used["pretrained"] == "null"


def reported(results: Path) -> list[Entry]:
    """Each task is read alone, since a method is renamed if its tasks differ in budget."""
    check_agreement(results)
    runs, entries = read_rows(results / "runs.csv"), []
    for task in dict.fromkeys(row["task"] for row in runs):
        for method in read_methods([results / "scores.csv"], [task])[0]:
            own = (task, name_key(method.name))
            rows = [row for row in runs if (row["task"], name_key(row["method"])) == own]
            entries.append(Entry(task, method, rows))
    return sorted(entries, key=lambda e: (e.base, not e.is_baseline, e.method.name))


def mean_text(scores: np.ndarray, places: int) -> str:
    value, _, high = mean(scores)
    margin = None if high is None else round(high - value, 9)  # Equal scores have none.
    places = places_from_tie([margin], 0, places)
    return f"{value:z,.{places}f}" + ("" if margin is None else f" ± {margin:,.{places}f}")


def difference_text(estimate: Estimate, places: int) -> str:
    places = places_from_tie(estimate[1:], 0, places)
    ends = [f"{x:+,.{places}f}" for x in estimate[1:] if x is not None]
    return f"{estimate.value:+z,.{places}f} ({' to '.join(ends) or 'one seed'})"


def _measures(entry: Entry, other: Entry) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(entry.scores, other.scores), (entry.curve_means, other.curve_means)]


def table(entries: list[Entry]) -> str:
    """A row for each entry, for each shuffled control, and for each method on several tasks."""
    baselines = {entry.base: entry for entry in entries if entry.is_baseline}
    by_name = {(entry.task, entry.method.name): entry for entry in entries}
    body, pools = [], defaultdict(list)
    for entry in entries:
        task, method, scores = entry.task, entry.method, entry.scores
        places = decimals(np.concatenate([e.scores for e in entries if e.task == task]), digits=3)
        gains = ["", ""]
        if not entry.is_baseline and (baseline := baselines.get(entry.base)):
            measures = _measures(entry, baseline)
            gains = [difference_text(difference(*pair), places) for pair in measures]
            if method.suite is CONTROL:
                pools[task.partition("+")[2], method.name].append(measures)
        figures = [str(len(scores)), mean_text(scores, places), *gains]
        body.append([task, method.name, *figures, _published(entry), _minutes(entry.rows)])
        if SHUFFLED in method.name and (
            real := by_name.get((task, method.name.replace(SHUFFLED, "")))
        ):
            gains = [difference_text(difference(*pair), places) for pair in _measures(real, entry)]
            body.append([task, f"{real.method.name}, against that control", "", "", *gains, "", ""])
    for (distractor, name), pool in pools.items():
        if len(pool) > 1:
            tasks = f"Mean of {len(pool)} tasks" + f" with {distractor}" * bool(distractor)
            gains = [difference_text(mean_difference(x), 0) for x in zip(*pool, strict=True)]
            body.append([tasks, name, "", "", *gains, "", ""])
    return markdown_table(Table(HEADER, body, [], ""))


def _published(entry: Entry) -> str:
    method = entry.method
    name = method.name.partition(" (")[0]
    found = (p for p in method.suite.published if (p.method, p.env_steps) == (name, method.budget))
    return next((f"{p.scores[entry.task]:,.0f}" for p in found if entry.task in p.scores), "")


def _minutes(rows: list[Row]) -> str:
    """A range, since a mean over different machines describes no run."""
    minutes = [round(float(row["training_hours"]) * 60) for row in rows]
    return " to ".join(map(str, sorted({min(minutes), max(minutes)})))


def blocks(results: Path = RESULTS) -> dict[str, str]:
    """The Markdown for each place that a page may mark."""
    entries = reported(results)
    headline = [e for e in entries if e.task in HEADLINE and not variant_of(e.method.name)]
    return {"all": table(entries), "headline": table(headline)}


def figure(results: Path = RESULTS) -> Figure | None:
    """The methods that are compared, without their variants. A loss has one colour throughout."""
    entries = [entry for entry in reported(results) if not variant_of(entry.method.name)]
    compared = {entry.base for entry in entries if not entry.is_baseline}

    def name(entry: Entry) -> str:
        return "Baseline" if entry.is_baseline else entry.method.name.removeprefix("State ")

    return learning_curves([replace(e.method, name=name(e)) for e in entries if e.base in compared])


def redrawn(page: str, tables: dict[str, str]) -> str:
    def fill(match: re.Match[str]) -> str:
        start, name, end = match.groups()
        if name not in tables:
            raise SettingError(f"a page asks for {name!r}, and there are only {', '.join(tables)}")
        if end is None:
            raise SettingError(f"{start.strip()} has no <!-- end -->")
        return start + tables[name] + end

    return BLOCK.sub(fill, page)


@short_errors()
def main() -> None:
    tables = blocks()
    for page in PAGES:
        page.write_text(redrawn(page.read_text(encoding="utf-8"), tables), encoding="utf-8")
    if (drawn := figure()) is not None:
        drawn.savefig(FIGURE, dpi=120)
    print("Redrew the marked tables and the figure. Check that the prose beside them still holds.")


if __name__ == "__main__":
    main()
