"""One run's scores, and reading them from run folders."""

import csv
import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from rcrl_modules.checks import SettingError
from rcrl_modules.storage import DamagedFileError
from rcrl_modules.training.run_folder import method_settings, read_config

RUN_FOLDERS, SCORE_TABLE, WIDE_TABLE = "run folders", "score table", "wide table"


@dataclass
class Run:
    method: str
    task: str
    seed: str
    curve: dict[int, float]  # Mean score by env_steps. Without env_steps, the final one at 0.
    source: str  # Where a message sends the user.
    kind: str
    budget: int | None = None
    preset: str | None = None
    settings: dict[str, Any] | None = None
    threshold: float | None = None  # Of the segments, as it was in effect.
    by_task: tuple[str, ...] = ()  # The settings that its preset derived from the task.
    recipe: str | None = None  # Of an encoder that was pre-trained on a run of this task.
    is_near_budget: bool = False  # No evaluation falls on the budget, but the last stands for it.

    @property
    def end(self) -> int:
        return max(self.curve, default=0)

    @property
    def score(self) -> float:
        """The final evaluation. The best one would reward noise, and frequent evaluation."""
        return self.curve[self.end]

    @property
    def is_finished(self) -> bool:
        return self.is_near_budget or self.end >= (self.budget or 0)


def name_key(method: str) -> str:
    """The same for spellings that a reader takes as one name."""
    return unicodedata.normalize("NFKC", method).casefold().rstrip(".")


def find_run_folders(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """It does not look inside a run, where a logger may keep a config.yaml of its own."""
    if (folder / "config.yaml").exists() or (folder / "eval.csv").exists():
        yield folder
    elif folder.resolve() not in above:
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                yield from find_run_folders(child, above | {folder.resolve()})


def read_run_folder(folder: Path) -> Run:
    config = read_config(folder)
    if missing := [k for k in ("method", "task", "seed", "preset", "env_steps") if k not in config]:
        raise DamagedFileError(f"{folder / 'config.yaml'} has no {', '.join(missing)}")
    settings = method_settings(config)
    return Run(
        method=str(config["method"]),
        task=str(config["task"]),
        seed=str(config["seed"]),
        curve=_read_curve(folder / "eval.csv"),
        source=str(folder),
        kind=RUN_FOLDERS,
        budget=config["env_steps"],
        preset=config["preset"],
        threshold=config.get("segment_threshold") if settings.get("aux.name") != "none" else None,
        by_task=tuple(config.get("by_task", ())),
        recipe=config.get("pretraining_recipe"),
        settings={k: str(v) if isinstance(v, list) else v for k, v in settings.items()},
    )


def read_metrics(folder: Path) -> list[dict[str, str]]:
    if not (folder / "metrics.csv").is_file():
        raise SettingError(f"{folder} has no metrics.csv yet")
    with (folder / "metrics.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def _read_curve(path: Path) -> dict[int, float]:
    if not path.exists():  # The run has not finished its first evaluation.
        return {}
    episodes = defaultdict(list)
    rows = csv.DictReader(path.read_text(encoding="utf-8-sig", errors="replace").splitlines())
    try:
        for row in rows:
            if not math.isfinite(score := float(row["score"])):
                raise ValueError(score)
            episodes[int(row["env_steps"])].append(score)
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise DamagedFileError(
            f"{path}, line {rows.line_num}: expected finite numbers under env_steps,episode,score"
        ) from error
    return {env_steps: fmean(scores) for env_steps, scores in episodes.items()}
