"""Computes a report's figures and writes its files."""

from collections import Counter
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
from rcrl_modules.report.markup import csv_table, latex_table, markdown_table, markdown_text
from rcrl_modules.report.methods import Method
from rcrl_modules.report.suites import SUITES
from rcrl_modules.report.tables import aggregate_table, score_table
from rcrl_modules.storage import replacing

TEXT_FILES = ("summary.csv", "tasks.csv", "improvement.csv", "report.md", "table.tex")
FIGURES = {
    "curves": "Learning curves",
    "profiles": "Performance profiles",
    "improvement": "Probability of improvement",
}
Summary = dict[str, dict[str, Estimate]]  # By method and metric.


def write_report(methods: list[Method], notes: list[str], out: Path) -> Summary:
    """Replaces an earlier report in `out`, and touches no other file there."""
    out.mkdir(parents=True, exist_ok=True)
    summary: Summary = {}
    task_rows, improvement_rows, latex = [], [], []
    markdown = ["# Results"]
    if notes:
        markdown += ["## Notes", "\n".join(f"- {markdown_text(note)}" for note in notes)]
    figures: dict[str, Figure | None] = {}
    # The CSV files hold both suites, whose scores are never pooled.
    uses = Counter(method.name for method in methods)

    for suite in SUITES:
        files = [f"{suite.name.lower()}-{name}.png" for name in FIGURES]
        figures |= dict.fromkeys(files)
        if not (group := [method for method in methods if method.suite is suite]):
            continue
        names = [f"{m.name} ({suite.name})" if uses[m.name] > 1 else m.name for m in group]
        estimates = [aggregates(list(method.normalised().values())) for method in group]
        pairs = _improvements(group)
        summary |= zip(names, estimates, strict=True)
        improvement_rows += [(names[i], names[j], *pair) for (i, j), pair in sorted(pairs.items())]
        for name, method in zip(names, group, strict=True):
            for task, runs in method.runs.items():
                seeds = None if method.is_means else len(runs)
                task_rows.append((name, task, seeds, *mean(method.scores(task))))

        drawn = (
            learning_curves(group),
            performance_profiles(group),
            improvement_matrix(group, pairs),
        )
        figures |= zip(files, drawn, strict=True)
        table = score_table(group)
        latex.append(latex_table(table))
        markdown += [f"## {suite.name}", markdown_table(table)]
        markdown.append(markdown_table(aggregate_table(group, estimates)))
        markdown += [
            f"![{title}]({file})"
            for title, file in zip(FIGURES.values(), files, strict=True)
            if figures[file]
        ]

    summary_rows = [(name, key, *value) for name in summary for key, value in summary[name].items()]
    texts = (
        csv_table("method,metric,value,low,high", summary_rows),
        csv_table("method,task,seeds,mean,low,high", task_rows),
        csv_table("method,over,probability,low,high", improvement_rows),
        "\n\n".join(markdown) + "\n",
        "\n\n".join(["% Needs \\usepackage{booktabs,graphicx}", *latex]) + "\n",
    )
    _write(out, dict(zip(TEXT_FILES, texts, strict=True)), figures)
    return summary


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
