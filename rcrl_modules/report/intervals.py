"""The estimates of Agarwal et al. (2021), with 95% intervals that hold with few seeds.

A stratum is one task's scores, one per seed, and only the spread within it counts as noise. Scores
get Student's interval, and shares of runs Wilson's. A percentile bootstrap would be far too narrow:
from 3 seeds it covers the mean three times in four. If any stratum has one seed there is no
interval, since nothing shows that task's noise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

QUANTILE = 0.975
# Fewer runs, winsorised, can lose all their spread: two tasks of two seeds do.
FEWEST_TO_WINSORISE = 8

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


def aggregates(strata: Strata) -> dict[str, Estimate]:
    """Median and mean are over the tasks' means; IQM and optimality gap over the pooled runs."""
    return {
        "iqm": _iqm(strata),
        "median": _median(strata),
        "mean": _sum_of_means([scores / len(strata) for scores in strata]),
        "optimality_gap": _optimality_gap(strata),
    }


def mean(scores: np.ndarray) -> Estimate:
    return _sum_of_means([scores])


def difference(ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    """Of the means of independent runs, with Welch's interval."""
    return _sum_of_means([ours, -theirs])


def mean_difference(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    """`difference`, averaged over tasks."""
    return _sum_of_means([x / len(pairs) for ours, theirs in pairs for x in (ours, -theirs)])


def mean_band(rows: np.ndarray) -> Band:
    """`mean` at each point, from [seeds, points]."""
    value, seeds = rows.mean(0), len(rows)
    if seeds < 2:
        return Band(value, None, None)
    margin = stdtrit(seeds - 1, QUANTILE) * rows.std(0, ddof=1) / np.sqrt(seeds)
    return Band(value, value - margin, value + margin)


def performance_profile(strata: Strata, thresholds: np.ndarray) -> Band:
    """The share of a task's runs that score above each threshold, averaged over the tasks."""
    shares = [(scores[:, None] > thresholds).mean(0) for scores in strata]
    return _wilson(np.mean(shares, axis=0), [len(scores) for scores in strata])


def probability_of_improvement(ours: Strata, theirs: Strata) -> Estimate:
    """The chance that a run of ours beats one of theirs on a random task. A tie counts half."""
    wins = [(np.sign(x[:, None] - y) + 1) / 2 for x, y in zip(ours, theirs, strict=True)]
    # All pairs together vary no more than the disjoint pairs among them, which are independent.
    trials = [min(table.shape) for table in wins]
    return _wilson(np.mean([table.mean() for table in wins], keepdims=True), trials).at(0)


def _sum_of_means(strata: Strata) -> Estimate:
    value = float(sum(scores.mean() for scores in strata))
    if min(map(len, strata)) < 2:
        return Estimate(value, None, None)
    return _student(value, *_welch(strata))


def _median(strata: Strata) -> Estimate:
    """The median of noisy means is biased, and an interval from its own spread misses that."""
    by_task = zip(*map(mean, strata), strict=True)
    value, low, high = (None if None in ends else float(np.median(ends)) for ends in by_task)
    assert value is not None
    return Estimate(value, low, high)


def _iqm(strata: Strata) -> Estimate:
    """With Yuen's interval: the spread of the winsorised runs, as if only the middle ones ran."""
    pooled = np.sort(np.concatenate(strata))
    runs = len(pooled)
    middle = pooled[runs // 4 : runs - runs // 4]
    value, kept = float(middle.mean()), len(middle)
    if min(map(len, strata)) < 2:
        return Estimate(value, None, None)
    if runs < FEWEST_TO_WINSORISE:
        return _student(value, *_welch([scores * len(scores) / kept for scores in strata]))
    variance, freedom = _welch([s.clip(middle[0], middle[-1]) * len(s) / kept for s in strata])
    variance *= (runs - 1) / runs * kept / (kept - 1)
    return _student(value, variance, max((freedom + 1) * kept / runs - 1, 1))


def _optimality_gap(strata: Strata) -> Estimate:
    runs = sum(map(len, strata))
    gap = _sum_of_means([np.maximum(1 - scores, 0) * len(scores) / runs for scores in strata])
    return gap if gap.low is None else gap._replace(low=max(gap.low, 0.0))


def _welch(strata: Strata) -> tuple[float, float]:
    """The variance of the sum of the strata's means, and its degrees of freedom."""
    seeds = np.array([len(scores) for scores in strata])
    parts = np.array([scores.var(ddof=1) for scores in strata]) / seeds
    if not (variance := parts.sum()):
        return 0, 1
    return variance, 1 / np.sum((parts / variance) ** 2 / (seeds - 1))


def _student(value: float, variance: float, freedom: float) -> Estimate:
    margin = float(stdtrit(freedom, QUANTILE) * np.sqrt(variance))
    return Estimate(value, value - margin, value + margin)


def _wilson(share: np.ndarray, trials: list[int]) -> Band:
    """For a mean of the tasks' shares. Unlike Student's, it has width when all runs agree."""
    if min(trials) < 2:
        return Band(share, None, None)
    weight = ndtri(QUANTILE) ** 2 * sum(1 / count for count in trials) / len(trials) ** 2
    centre = (share + weight / 2) / (1 + weight)
    margin = np.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    # Rounding must not put an end outside [0, 1], or on the wrong side of the share.
    return Band(share, np.clip(centre - margin, 0, share), np.clip(centre + margin, share, 1))
