"""Estimates with 95% stratified-bootstrap intervals, as defined by Agarwal et al. (2021).

A stratum is one task's scores, one per seed. Each is resampled by itself, at its own size, and an
interval runs between percentiles. If any stratum has one seed there is no interval: resampling
would take that task as free of noise.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

METRICS = ("iqm", "median", "mean", "optimality_gap")
RESAMPLES = 2000
AGGREGATE_ROUNDS = 5  # The headline intervals get five times as many, in rounds to bound memory.

Strata = Sequence[np.ndarray]


class Estimate(NamedTuple):
    value: float
    low: float | None
    high: float | None


class Band(NamedTuple):
    """An estimate at each of several points."""

    value: np.ndarray
    low: np.ndarray | None
    high: np.ndarray | None

    def at(self, index: int) -> Estimate:
        if self.low is None or self.high is None:
            return Estimate(float(self.value[index]), None, None)
        return Estimate(float(self.value[index]), float(self.low[index]), float(self.high[index]))


def aggregates(strata: Strata, seed: int) -> dict[str, Estimate]:
    """Median and mean are over the tasks' means; IQM and optimality gap over the pooled runs."""
    generator = np.random.default_rng(seed)
    rounds = [
        _metrics([scores.take(_draw(len(scores), generator)) for scores in strata])
        for _ in range(AGGREGATE_ROUNDS)
    ]
    band = _band(_metrics([scores[None] for scores in strata])[0], np.concatenate(rounds), strata)
    return {metric: band.at(index) for index, metric in enumerate(METRICS)}


def mean_band(strata: Strata, seed: int) -> Band:
    """The mean over tasks of the mean over seeds, from one [seeds, points] array per task."""
    resampled = sum(_weights(len(rows), seed, task) @ rows for task, rows in enumerate(strata))
    value = np.mean([rows.mean(0) for rows in strata], axis=0)
    return _band(value, np.divide(resampled, len(strata)), strata)


def performance_profile(strata: Strata, thresholds: np.ndarray, seed: int) -> Band:
    """The share of a task's runs that score above each threshold, averaged over the tasks."""
    return mean_band([(scores[:, None] > thresholds).astype(float) for scores in strata], seed)


def probability_of_improvement(ours: Strata, theirs: Strata, seed: int) -> Estimate:
    """The chance that a run of ours beats one of theirs on a random task. A tie counts half."""
    values, resampled = [], []
    for task, (x, y) in enumerate(zip(ours, theirs, strict=True)):
        wins = (np.sign(x[:, None] - y) + 1) / 2
        values.append(wins.mean())
        # Weights on the table of wins, so that no resample compares its pairs again.
        rows, columns = _weights(len(x), seed, task), _weights(len(y), seed, len(ours) + task)
        resampled.append(np.einsum("ri,ri->r", rows @ wins, columns))
    value = np.mean(values, keepdims=True)
    return _band(value, np.mean(resampled, axis=0)[:, None], [*ours, *theirs]).at(0)


def _metrics(strata: Strata) -> np.ndarray:
    """[resamples, seeds] per task -> [resamples, METRICS]"""
    means = np.stack([scores.mean(1) for scores in strata], axis=1)
    pooled = np.concatenate(strata, axis=1)
    pooled.sort()
    runs = pooled.shape[1]
    iqm = pooled[:, runs // 4 : runs - runs // 4].mean(1)
    gap = 1 - np.minimum(pooled, 1, out=pooled).mean(1)
    return np.stack([iqm, np.median(means, axis=1), means.mean(1), gap], axis=1)


def _draw(seeds: int, generator: np.random.Generator) -> np.ndarray:
    return generator.integers(seeds, size=(RESAMPLES, seeds))


@lru_cache(maxsize=64)  # Every pair of methods asks for the same ones: two for each of 26 games.
def _weights(seeds: int, seed: int, stratum: int) -> np.ndarray:
    """Each seed's share of each resample: [RESAMPLES, seeds]. Strata are drawn independently."""
    generator = np.random.default_rng([seed, stratum])
    cells = _draw(seeds, generator) + seeds * np.arange(RESAMPLES)[:, None]
    return np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape) / seeds


def _band(value: np.ndarray, resampled: np.ndarray, strata: Strata) -> Band:
    if min(map(len, strata)) < 2:
        return Band(value, None, None)
    low, high = np.percentile(resampled, [2.5, 97.5], axis=0)
    return Band(value, low, high)
