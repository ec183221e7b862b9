"""The figures of the representation analysis."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from rcrl_modules.analysis.representation import Episode, principal_plane
from rcrl_modules.analysis.ridge import Rows, r_squared

__all__: list[str] = []

STRIP_STEPS = 14
Metrics = Sequence[Mapping[str, str]]


def cosine_figure(runs: Mapping[str, Mapping[str, list[Metrics]]]) -> Figure:
    """Takes metrics.csv by task and method. Each line is the mean where all its runs are."""
    figure = Figure(figsize=(12, 3.6 * len(runs)), layout="constrained")
    labels = list(dict.fromkeys(label for methods in runs.values() for label in methods))
    for (both, gap), (task, methods) in zip(
        figure.subplots(len(runs), 2, squeeze=False), runs.items(), strict=True
    ):
        for label, group in methods.items():
            steps, positive = _mean_curve(group, "cosine_positive")
            _, negative = _mean_curve(group, "cosine_negative")
            name = f"{label} (one run)" if len(group) == 1 else f"{label} ({len(group)} runs)"
            colour = f"C{labels.index(label)}"
            both.plot(steps, positive, color=colour)
            both.plot(steps, negative, "--", color=colour)
            gaps = [p - n for p, n in zip(positive, negative, strict=True)]
            gap.plot(steps, gaps, color=colour, label=name)
        both.set(
            title=f"{task}: positive (solid), negative (dashed)",
            ylabel="cosine similarity of the embeddings",
        )
        gap.set(title=f"{task}: separation", ylabel="positive minus negative")
        for axes in (both, gap):
            axes.set_xlabel("environment steps")
            axes.xaxis.set_major_formatter("{x:,.0f}")
            axes.locator_params(axis="x", nbins=5)
            axes.grid(alpha=0.3)
        gap.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def episode_figure(title: str, episodes: list[Episode], probe: Rows, horizon: int) -> Figure:
    """Segments along a strip of frames, a map of the embeddings, and the linear probe."""
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    figure.suptitle(title)
    halves = figure.add_gridspec(2, 1, height_ratios=[2, 3])
    top, bottom = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    _draw_strip(top, episodes[0])
    plane_axes, probe_axes = bottom.subplots(1, 2)
    name = f"discounted return over {horizon} steps"

    features, returns = [e.embeddings for e in episodes], [e.returns for e in episodes]
    plane = principal_plane(torch.cat(features))
    bottom.colorbar(plane_axes.scatter(*plane.T, c=torch.cat(returns), s=6), label=name)
    plane_axes.set(title="Embeddings", xlabel="principal component 1", ylabel="component 2")

    predictions, truth = probe
    probe_axes.scatter(truth, predictions, s=6, alpha=0.3)
    probe_axes.axline((float(truth.mean().nan_to_num()),) * 2, slope=1, color="0.4", linewidth=1)
    probe_axes.set(
        title=f"Linear probe on held-out episodes: R² = {r_squared(predictions, truth):.2f}",
        xlabel=name,
        ylabel="predicted",
    )
    return figure


def _mean_curve(group: list[Metrics], column: str) -> tuple[list[int], list[float]]:
    values = defaultdict(list)
    for rows in group:
        for row in rows:
            values[int(row["env_steps"])].append(float(row[column]))
    steps = sorted(step for step, found in values.items() if len(found) == len(group))
    return steps, [fmean(values[step]) for step in steps]


def _draw_strip(figure: SubFigure, episode: Episode) -> None:
    shown = episode.segments[: len(episode.pictures) or None]  # Some tasks have no pictures.
    length = min(STRIP_STEPS, len(shown))
    windows = shown.unfold(0, length, 1)
    # A stretch with about four segments shows both what they join and where they part.
    start = int((windows[:, -1] - windows[:, 0] - 3).abs().argmin())
    steps = range(start, start + length)
    colours = [f"C{int(episode.segments[step]) % 10}" for step in steps]
    grid = figure.add_gridspec(2, length)
    for column, (step, colour) in enumerate(zip(steps, colours, strict=True)):
        _draw_frame(figure.add_subplot(grid[0, column]), episode, step, colour)
    axes = figure.add_subplot(grid[1, :])
    for step, colour in zip(steps, colours, strict=True):
        axes.axvspan(step - 0.5, step + 0.5, color=colour, alpha=0.15, linewidth=0)
    axes.bar(steps, episode.rewards[start : start + length], color=colours, width=0.5)
    axes.set(xlim=(start - 0.5, start + length - 0.5), xticks=steps, ylabel="reward")
    axes.set_xlabel("agent step, with the frame that it led to; one colour per segment")


def _draw_frame(axes: Axes, episode: Episode, step: int, colour: str) -> None:
    if episode.pictures:
        axes.imshow(episode.pictures[step])
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(color=colour, linewidth=3)
