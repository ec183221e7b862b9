"""Shows the checks of `claims` as tables and as one figure. Only this file needs matplotlib."""

import csv
import math
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rcrl_modules.tabular.claims import MAX_ROLLED_OUT, Rows


def write_table(title: str, checks: dict[str, Rows], path: Path) -> None:
    """Prints the rows of each named MDP as one Markdown table, and saves them as CSV."""
    rows = [{"mdp": name, **row} for name, rows in checks.items() for row in rows]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    lines = [list(rows[0]), *([_text(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"{title}\n")
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|")
    print(flush=True)


def plot(learning: dict[str, Rows], labels: dict[str, Rows], path: Path) -> None:
    figure = Figure(figsize=(12, 5.2), layout="constrained")
    error, recovery, balance = figure.subplots(1, 3)
    # Errors reach exactly 0, so the axis turns linear below the smallest decade that holds one.
    errors = [row["mean_error"] for rows in learning.values() for row in rows]
    floor = 10 ** math.floor(math.log10(min(filter(None, errors), default=0.1)))
    for index, (name, rows) in enumerate(learning.items()):
        style = {"color": f"C{index}", "marker": "osD"[index], "markerfacecolor": "none"}
        n = [row["n"] for row in rows]
        error.plot(n, [row["bound"] for row in rows], f"C{index}--", label=f"{name}: bound")
        error.plot(n, [row["mean_error"] for row in rows], label=f"{name}: measured", **style)
        recovery.plot(n, [row["recovered"] / row["seeds"] for row in rows], label=name, **style)
    error.axhline(1, color="grey", linestyle=":", label="largest possible error")
    error.set_yscale("symlog", linthresh=floor)
    error.set_ylim(-floor / 3, 3 * max(error.get_ylim()[1], 1))
    error.set(title="Theorem 1", ylabel="error of the encoder, mean over seeds")
    recovery.set(title="Corollary 1", ylabel="seeds that recover the true abstraction")
    for axes in (error, recovery):
        axes.set(xscale="log", xlabel="pairs n")
        if n[-1] > MAX_ROLLED_OUT:
            axes.axvspan(2 * MAX_ROLLED_OUT, 2 * n[-1], color="0.93", label="counts, not rollouts")

    for index, (name, rows) in enumerate(labels.items()):
        bins = [row["K"] for row in rows]
        style = {"color": f"C{index}", "marker": "osD"[index], "markerfacecolor": "none"}
        balance.plot(bins, [row["sampled"] for row in rows], label=name, **style)
    balance.axhline(0.5, color="grey", linestyle=":", label="balanced")
    balance.set(title="Label imbalance", xlabel="bins K", ylabel="pairs that share a bin")
    balance.set_xscale("log")
    balance.set_xticks(bins, map(str, bins))
    balance.minorticks_off()

    for axes in (recovery, balance):
        axes.set_ylim(-0.04, 1.04)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (error, recovery, balance):
        axes.grid(alpha=0.25)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), frameon=False)
    figure.savefig(path, dpi=120)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
