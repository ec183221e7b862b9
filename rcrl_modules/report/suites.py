"""The two benchmarks: their tasks, their score scales and the published scores.

docs/report.md credits the files in published/.
"""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rcrl_modules.envs.dmc import CONTROL_TASKS

PUBLISHED = Path(__file__).with_name("published")


class Published(NamedTuple):
    method: str
    env_steps: int
    scores: dict[str, float]  # By task.
    credit: str = ""  # If it has its own, it is shown only beside runs of that agent.


@dataclass(frozen=True, eq=False)
class Suite:
    name: str
    unit: str  # Of a normalised score.
    scales: Mapping[str, tuple[float, float]]  # By task, the scores that become 0 and 1.
    published: list[Published]
    credit: str

    @property
    def is_raw(self) -> bool:
        return not self.scales

    def normalise(self, task: str, scores: np.ndarray) -> np.ndarray:
        zero, one = (0, 1) if self.is_raw else self.scales[_base(task)]
        return (scores - zero) / (one - zero)


def _base(task: str) -> str:
    """Without a distractor such as `+balls`, which changes the pixels and not the reward."""
    return task.partition("+")[0]


def _rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((PUBLISHED / name).read_text(encoding="utf-8").splitlines()))


def _columns(name: str) -> list[Published]:
    columns: dict[tuple[str, int], dict[str, float]] = {}
    for row in _rows(name):
        scores = columns.setdefault((row["method"], int(row["env_steps"])), {})
        scores[row["task"]] = float(row["score"])
    return [Published(*key, scores) for key, scores in columns.items()]


def _later(credit: str, *agents: str) -> list[Published]:
    return [p._replace(credit=credit) for p in _columns("later_agents.csv") if p.method in agents]


def _atari() -> Suite:
    games = {row.pop("game"): row for row in _rows("atari100k_slides.csv")}
    columns = {
        name: {game: float(row[name]) for game, row in games.items()} for name in games["alien"]
    }
    random, human = columns.pop("random"), columns.pop("human")
    return Suite(
        "Atari",
        "human-normalised score",
        {game: (random[game], human[game]) for game in games},
        [Published(method, 400_000, scores) for method, scores in columns.items()]
        + _later("Agarwal et al. (2021), means of 100 runs", "DrQ(eps)", "SPR"),
        "Liu et al. (ICLR 2021), means of 5 seeds",
    )


def _control() -> Suite:
    return Suite(
        "Control",
        "return / 1000",
        dict.fromkeys(CONTROL_TASKS, (0.0, 1000.0)),
        _columns("dmc_published_scores.csv") + _later("Yarats et al. (2021)", "DrQ-v2"),
        "CURL (Srinivas et al., 2020) and DrQ (Kostrikov et al., 2020)",
    )


ATARI, CONTROL = _atari(), _control()
SUITES = (ATARI, CONTROL)


@cache
def suite_of(task: str) -> Suite:
    """A task with no known scale is a suite of its own, so that nothing is pooled with it."""
    if task in ATARI.scales:
        return ATARI
    return CONTROL if _base(task) in CONTROL.scales else Suite(task, "raw score", {}, [], "")
