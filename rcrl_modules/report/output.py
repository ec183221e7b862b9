"""Computes a report's figures and writes its files."""

from collections import Counter
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path

from matplotlib.figure import Figure

from rcrl_modules.report.figures import improvement_matrix, learning_curves, performance_profiles
from rcrl_modules.report.intervals import (
    Estimate,
    aggregates,
    mean,
    probability_of_improvement,
)
from rcrl_modules.report.latex import latex_table
from rcrl_modules.report.markup import Table, csv_table, markdown_table, markdown_text
from rcrl_modules.report.methods import Method
from rcrl_modules.report.suites import SUITES
from rcrl_modules.report.tables import aggregate_table, raw_table, score_table
from rcrl_modules.storage import replacing

TEXT_FILES = ("summary.csv", "tasks.csv", "improvement.csv", "report.md", "table.tex")
FIGURES = {
    "curves": "Learning curves",
    "profiles": "Performance profiles",
    "improvement": "Probability of improvement",
}
RAW_CURVES = "raw-curves.png"  # One file, since a task's name need not be a valid file name.
Summary = dict[str, dict[str, Estimate]]  # By method and metric.


def write_report(methods: list[Method], notes: list[str], out: Path) -> Summary:
    """Replaces an earlier report in `out`, and touches no other file there."""
    out.mkdir(parents=True, exist_ok=True)
    latex = ["% Needs \\usepackage{booktabs,graphicx}"]
    markdown = ["# Results"]
    if notes:
        markdown += ["## Notes", "\n".join(f"- {markdown_text(note)}" for note in notes)]
    figures: dict[str, Figure | None] = {RAW_CURVES: None}

    def add(title: str, tables: list[Table], drawn: dict[str, Figure | None]) -> None:
        figures.update(drawn)
        latex.append(latex_table(tables[0]))
        markdown.extend([f"## {title}", *map(markdown_table, tables)])
        titled = zip(FIGURES.values(), drawn, strict=False)
        markdown.extend(f"![{caption}]({file})" for caption, file in titled if drawn[file])

    for suite in SUITES:
        files = [f"{suite.name.lower()}-{name}.png" for name in FIGURES]
        figures |= dict.fromkeys(files)
        if group := [method for method in methods if method.suite is suite]:
            tables = [score_table(group), aggregate_table(group, [*map(_aggregates, group)])]
            matrix = improvement_matrix(group, _improvements(group))
            drawn = learning_curves(group), performance_profiles(group), matrix
            add(suite.name, tables, dict(zip(files, drawn, strict=True)))
    if raw := [method for method in methods if method.suite.is_raw]:
        add("Raw scores", [raw_table(raw)], {RAW_CURVES: learning_curves(raw)})

    names = _csv_names(methods)
    summary = dict(zip(names, map(_aggregates, methods), strict=True))
    summary_rows = [(name, key, *value) for name in summary for key, value in summary[name].items()]
    task_rows = [
        row for name, method in zip(names, methods, strict=True) for row in _task_rows(name, method)
    ]
    pairs = [(names[i], names[j], *pair) for (i, j), pair in _improvements(methods).items()]
    texts = (
        csv_table("method,metric,value,low,high", summary_rows),
        csv_table("method,task,seeds,mean,low,high", task_rows),
        csv_table("method,over,probability,low,high", pairs),
        "\n\n".join(markdown) + "\n",
        "\n\n".join(latex) + "\n",
    )
    _write(out, dict(zip(TEXT_FILES, texts, strict=True)), figures)
    return summary


def _csv_names(methods: list[Method]) -> list[str]:
    """A CSV file holds every suite, so a name says which one wherever that is in doubt."""
    uses = Counter(method.name for method in methods if not method.suite.is_raw)
    is_mixed = len({method.suite for method in methods}) > 1
    return [
        f"{m.name} ({m.suite.name})"
        if (is_mixed if m.suite.is_raw else uses[m.name] > 1)
        else m.name
        for m in methods
    ]


def _task_rows(name: str, method: Method) -> Iterator[tuple[str | float | None, ...]]:
    for task, runs in method.runs.items():
        seeds = None if method.is_means else len(runs)
        yield method.name if method.suite.is_raw else name, task, seeds, *mean(method.scores(task))


def _aggregates(method: Method) -> dict[str, Estimate]:
    estimates = aggregates(list(method.normalised().values()))
    if method.suite.is_raw:  # It has no score that counts as optimal.
        del estimates["optimality_gap"]
    return estimates


def _improvements(methods: list[Method]) -> dict[tuple[int, int], Estimate]:
    """For each ordered pair of methods that share a task."""
    pairs = {}
    scores = [method.normalised() for method in methods]
    for i, j in permutations(range(len(methods)), 2):
        if shared := [task for task in scores[i] if task in scores[j]]:
            ours, theirs = ([scores[k][task] for task in shared] for k in (i, j))
            pairs[i, j] = probability_of_improvement(ours, theirs)
    return pairs


def _write(out: Path, texts: dict[str, str], figures: dict[str, Figure | None]) -> None:
    for name, figure in figures.items():
        if figure is None:  # An earlier report's figure would pass for this one's.
            (out / name).unlink(missing_ok=True)
        else:
            with replacing(out / name) as file:
                figure.savefig(file, dpi=120)
    for name, text in texts.items():
        with replacing(out / name) as file:
            file.write_text(text, encoding="utf-8")
