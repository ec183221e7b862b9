"""The report's figures. Each is None if the input has nothing to draw."""

import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from rcrl_modules.report.intervals import Band, Estimate, mean_band, performance_profile
from rcrl_modules.report.methods import Method, tasks_of
from rcrl_modules.report.runs import Run
from rcrl_modules.report.tables import format_estimate, places_from_tie

DASHES = ("-", "--", ":", "-.")
LABEL_WIDTH = 28  # Characters, after which a method's name wraps.


def learning_curves(methods: list[Method]) -> Figure | None:
    """A panel per task. A name keeps its colour in all of them."""
    names = list(dict.fromkeys(method.name for method in methods))
    drawn = [method for method in methods if method.budget]
    tasks = tasks_of(drawn)
    if not any(len(run.curve) > 1 for m in methods for runs in m.runs.values() for run in runs):
        return None
    columns = len(tasks) if len(tasks) <= 3 else math.ceil(math.sqrt(len(tasks)))
    rows = math.ceil(len(tasks) / columns)
    size = (3.1 * columns + 2, 2.5 * rows + 0.8) if len(tasks) > 1 else (7.5, 4.2)
    figure = Figure(figsize=size, layout="constrained")
    for place, task in enumerate(tasks, start=1):
        axes = figure.add_subplot(rows, columns, place)
        axes.set_title(
            textwrap.fill(task, LABEL_WIDTH * (1 if len(tasks) > 1 else 2)), parse_math=False
        )
        seeds = {method.name: method.runs[task] for method in drawn if task in method.runs}
        for name, runs in seeds.items():
            _draw(axes, *_mean_curve(runs), names.index(name))
        # Or a line without a band would look like seeds that agree.
        if single := [name for name, runs in seeds.items() if len(runs) == 1]:
            text = textwrap.fill(f"One seed: {', '.join(single)}", LABEL_WIDTH)
            style: dict[str, Any] = {"ha": "right", "fontsize": "small", "color": "0.3"}
            axes.text(0.98, 0.03, text, transform=axes.transAxes, parse_math=False, **style)
        _fit_to_runs(axes, [run for runs in seeds.values() for run in runs])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(nbins=5)
        axes.grid(alpha=0.3)
    figure.supxlabel("environment steps", fontsize="medium")
    figure.supylabel("evaluation return", fontsize="medium")
    averaged = any(len(runs) > 1 for method in drawn for runs in method.runs.values())
    _legend(
        figure, {m.name: names.index(m.name) for m in drawn}, "Mean over seeds" if averaged else ""
    )
    return figure


def performance_profiles(methods: list[Method]) -> Figure:
    suite, strata = methods[0].suite, [list(method.normalised().values()) for method in methods]
    pooled = np.concatenate([scores for tasks in strata for scores in tasks])
    # A few games score many times a human, and would squeeze the rest into a corner.
    low, high = np.percentile(pooled, [2, 95])
    thresholds = np.linspace(min(low, 0), max(high, 1), 201)
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for index, tasks in enumerate(strata):
        _draw(axes, thresholds, performance_profile(tasks, thresholds), index)
    axes.set(
        title=f"{suite.name}: performance profiles", xlim=thresholds[[0, -1]], ylim=(-0.02, 1.02)
    )
    axes.set(xlabel=f"threshold ({suite.unit})", ylabel="share of runs above the threshold")
    axes.grid(alpha=0.3)
    _legend(figure, {m.name: index for index, m in enumerate(methods)}, "Mean over tasks")
    return figure


def improvement_matrix(
    methods: list[Method], pairs: Mapping[tuple[int, int], Estimate]
) -> Figure | None:
    if not pairs:
        return None
    count = len(methods)
    figure = Figure(figsize=(count + 3.8, 0.55 * count + 2.2), layout="constrained")
    axes = figure.subplots()
    values = np.full((count, count), np.nan)
    for (row, column), (value, low, high) in pairs.items():
        values[row, column] = value
        places = places_from_tie((low, high), 0.5, 2)
        text = format_estimate(Estimate(value, low, high), places).replace(" ", "\n", 1)
        axes.text(column, row, text, ha="center", va="center", fontsize=9)
    # Only the pale middle of the colour map, on which black text can be read.
    axes.imshow(values, cmap="RdBu", vmin=-0.5, vmax=1.5, aspect="auto")
    names = [textwrap.fill(method.name, LABEL_WIDTH) for method in methods]
    axes.set_yticks(range(count), names, parse_math=False)
    axes.set_xticks(range(count), names, parse_math=False, rotation=30, ha="right")
    title = f"{methods[0].suite.name}: probability that the row's method beats the column's"
    has_intervals = any(estimate.low is not None for estimate in pairs.values())
    detail = "on the tasks that both have" + (", with 95% intervals" if has_intervals else "")
    figure.suptitle(f"{title}\n{detail}", fontsize=11)
    return figure


def _mean_curve(runs: list[Run]) -> tuple[np.ndarray, Band]:
    """Over the span that all seeds cover. Seeds evaluated at other steps are interpolated."""
    curves = sorted(sorted(run.curve.items()) for run in runs)
    start, end = max(curve[0][0] for curve in curves), min(curve[-1][0] for curve in curves)
    steps = np.unique(np.clip([step for step, _ in max(curves, key=len)], start, end))
    rows = np.array([np.interp(steps, *np.transpose(curve)) for curve in curves])
    return steps, mean_band(rows)


def _fit_to_runs(axes: Axes, runs: list[Run]) -> None:
    """The band of two or three seeds can be many times as tall as the curves."""
    scores = [score for run in runs for score in run.curve.values()]
    if margin := 0.05 * (max(scores) - min(scores)):
        axes.set_ylim(min(scores) - margin, max(scores) + margin)


def _style(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "linestyle": DASHES[index // 10 % len(DASHES)]}


def _draw(axes: Axes, x: np.ndarray, band: Band, index: int) -> None:
    style = _style(index)
    axes.plot(x, band.value, marker="o" if len(x) == 1 else "", **style)
    if band.low is not None and band.high is not None:
        if len(x) == 1:
            axes.vlines(x, band.low, band.high, color=style["color"])
        axes.fill_between(x, band.low, band.high, color=style["color"], alpha=0.12, linewidth=0)


def _legend(figure: Figure, styles: dict[str, int], title: str) -> None:
    if any(axes.collections for axes in figure.axes):
        title += ",\n95% interval shaded"
    handles = [Line2D([], [], **_style(index)) for index in styles.values()]
    legend = figure.legend(handles, [" "] * len(handles), loc="outside right center", frameon=False)
    legend.set_title(title)
    # Set afterwards, since a legend hides a label that starts with an underscore.
    for text, name in zip(legend.get_texts(), styles, strict=True):
        text.set(text=textwrap.fill(name, LABEL_WIDTH), parse_math=False)
