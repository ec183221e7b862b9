"""How often the report's 95% intervals hold the true figure, on simulated runs.

Usage: python -m benchmarks.interval_coverage
"""

from collections import Counter

import numpy as np
from scipy import stats

from rcrl_modules.report.intervals import (
    aggregates,
    performance_profile,
    probability_of_improvement,
)

# Each task's population is this many equally likely scores, so the true figures are exact.
LEVELS = (np.arange(1000) + 0.5) / 1000
NORMAL = stats.norm.ppf(LEVELS)


def _centres(tasks: int) -> np.ndarray:
    return np.linspace(0.2, 1, tasks + 2)[1:-1, None]


POPULATIONS = {
    "normal": lambda tasks: _centres(tasks) + 0.15 * NORMAL,
    "log-normal": lambda tasks: _centres(tasks) * np.exp(0.5 * NORMAL),
    "one run in five fails": lambda tasks: (_centres(tasks) + 0.05 * NORMAL) * (LEVELS > 0.2),
}


def coverage(population: np.ndarray, seeds: int, trials: int) -> dict[str, float]:
    """From [tasks, scores]. The rival method scores 0.1 less."""
    rival, threshold = population - 0.1, np.quantile(population, [0.7])
    pairs = zip(population, rival, strict=True)
    truth = {
        "iqm": stats.trim_mean(population, 0.25, axis=None),
        "median": np.median(population.mean(1)),
        "mean": population.mean(),
        "optimality_gap": np.maximum(1 - population, 0).mean(),
        "profile": (population > threshold).mean(),
        "improvement": np.mean([(ours[:, None] > theirs).mean() for ours, theirs in pairs]),
    }
    generator, hits = np.random.default_rng(0), Counter[str]()
    for _ in range(trials):
        ours, theirs = ([generator.choice(task, seeds) for task in p] for p in (population, rival))
        found = aggregates(ours) | {
            "profile": performance_profile(ours, threshold).at(0),
            "improvement": probability_of_improvement(ours, theirs),
        }
        hits.update(name for name, (_, low, high) in found.items() if low <= truth[name] <= high)
    return {name: hits[name] / trials for name in truth}


def main() -> None:
    for name, population in POPULATIONS.items():
        for tasks in (1, 6, 26):
            for seeds in (2, 3, 5, 10):
                found = coverage(population(tasks), seeds, trials=2000)
                figures = ", ".join(f"{metric} {share:.0%}" for metric, share in found.items())
                print(f"{name}, {tasks} tasks, {seeds} seeds: {figures}")


if __name__ == "__main__":
    main()
