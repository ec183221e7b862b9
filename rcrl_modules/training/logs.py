"""A run's eval.csv, metrics.csv and curve.png, and the same figures in a TorchRL logger."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor
from torchrl.record.loggers import Logger, get_logger

from rcrl_modules.checks import DivergedError
from rcrl_modules.storage import replacing

Row = dict[str, float]


class RunLog:
    """The rows are part of each checkpoint and the files are written whole from them.

    That is why a resumed run neither repeats nor loses a row.
    """

    def __init__(self, run_dir: Path, title: str, logger: Logger | None = None) -> None:
        self._dir, self._title, self._logger = run_dir, title, logger
        self.evaluations: list[Row] = []
        self.metrics: list[Row] = []
        self._totals: dict[str, tuple[float, int]] = {}

    def tally(self, updates: Iterable[Mapping[str, Tensor]]) -> None:
        """Counts the outputs of updates towards the next row's means."""
        for outputs in updates:
            values = torch.stack(list(outputs.values())).tolist()  # One wait for a GPU, not many.
            named = dict(zip(outputs, values, strict=True))
            bad = [
                f"{k} is {v}"
                for k, v in named.items()
                if k.startswith("loss") and not math.isfinite(v)
            ]
            if bad:
                raise DivergedError(", ".join(bad))
            for name, value in named.items():
                total, count = self._totals.get(name, (0.0, 0))
                self._totals[name] = total + value, count + 1

    def add_metrics(self, row: Row) -> None:
        means = {name: total / count for name, (total, count) in sorted(self._totals.items())}
        self._totals = {}
        self.metrics.append(row | means)
        write_csv(self._dir / "metrics.csv", self.metrics, ["env_steps"])
        self._forward(self.metrics[-1], "train")

    def add_evaluation(self, env_steps: int, scores: list[float]) -> None:
        self.evaluations += [
            {"env_steps": env_steps, "episode": episode, "score": score}
            for episode, score in enumerate(scores)
        ]
        self._write_evaluations()
        self._forward({"env_steps": env_steps, "score": fmean(scores)}, "eval")

    def state_dict(self) -> dict[str, Any]:
        return {"evaluations": self.evaluations, "metrics": self.metrics, "totals": self._totals}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.evaluations, self.metrics = state["evaluations"], state["metrics"]
        self._totals = state["totals"]
        write_csv(self._dir / "metrics.csv", self.metrics, ["env_steps"])
        self._write_evaluations()

    def _write_evaluations(self) -> None:
        with replacing(self._dir / "curve.png") as file:
            _learning_curve(self.evaluations, self._title).savefig(file, dpi=120)
        write_csv(self._dir / "eval.csv", self.evaluations, ["env_steps", "episode", "score"])

    def _forward(self, row: Row, group: str) -> None:
        if self._logger is not None:
            figures = {f"{group}/{k}": value for k, value in row.items() if k != "env_steps"}
            self._logger.log_metrics(figures, step=int(row["env_steps"]))


def open_logger(kind: str, run_dir: Path, name: str, config: dict[str, Any]) -> Logger | None:
    if kind == "wandb":
        arguments = {"project": "rcrl", "id": config["run_id"], "config": config}
        arguments["log_env_packages"] = False  # They would replace the `env` settings.
        return get_logger(kind, str(run_dir), name, wandb_kwargs=arguments)
    return get_logger(kind, str(run_dir), kind) if kind == "tensorboard" else None


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], first_columns: list[str]) -> None:
    columns = dict.fromkeys([*first_columns, *(column for row in rows for column in row)])
    with replacing(path) as unfinished, unfinished.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def _learning_curve(evaluations: list[Row], title: str) -> Figure:
    scores = defaultdict(list)
    for row in evaluations:
        scores[row["env_steps"]].append(row["score"])
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    episodes = [row["env_steps"] for row in evaluations], [row["score"] for row in evaluations]
    axes.plot(*episodes, ".", color="0.7", label="episodes")
    axes.plot(list(scores), [fmean(group) for group in scores.values()], "o-", label="mean")
    axes.set(title=title, xlabel="environment steps", ylabel="evaluation return")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.locator_params(axis="x", nbins=5)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
