import itertools
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rcrl_modules.report.intervals import (
    aggregates,
    mean_band,
    performance_profile,
    probability_of_improvement,
)

# Quarters, so that ties are common.
scores = st.lists(st.integers(-4, 12).map(lambda n: n / 4), min_size=1, max_size=6).map(np.array)
tasks = st.lists(scores, min_size=1, max_size=4)


def definitions(strata):
    pooled = [score for task in strata for score in task]
    means = [statistics.fmean(task) for task in strata]
    return {
        "iqm": stats.trim_mean(pooled, 0.25),
        "median": statistics.median(means),
        "mean": statistics.fmean(means),
        "optimality_gap": statistics.fmean(max(1 - score, 0) for score in pooled),
    }


@given(tasks)
def test_aggregates_follow_their_definitions_and_need_two_seeds_for_an_interval(strata):
    found = aggregates(strata, seed=0)
    assert {k: estimate.value for k, estimate in found.items()} == pytest.approx(
        definitions(strata)
    )
    has_single_seed = any(len(task) == 1 for task in strata)
    for _, low, high in found.values():
        assert (low is None, high is None) == (has_single_seed, has_single_seed)


@pytest.mark.parametrize(
    ("metric", "statistic"),
    [
        ("iqm", lambda tasks: stats.trim_mean(np.concatenate(tasks, -1), 0.25, axis=-1)),
        ("median", lambda tasks: np.median([task.mean(-1) for task in tasks], axis=0)),
        ("mean", lambda tasks: np.mean([task.mean(-1) for task in tasks], axis=0)),
        ("optimality_gap", lambda tasks: np.maximum(1 - np.concatenate(tasks, -1), 0).mean(-1)),
    ],
)
def test_intervals_match_scipys_bootstrap_of_independent_samples(metric, statistic):
    generator = np.random.default_rng(0)
    strata = [generator.normal(0.3 * task, 0.3, size=8 + task) for task in range(5)]
    low, high = stats.bootstrap(
        strata, lambda *tasks, axis: statistic(tasks), method="percentile", rng=generator
    ).confidence_interval
    # A 90% interval would move each end by 8% of the width.
    found = aggregates(strata, seed=0)[metric]
    assert found[1:] == pytest.approx((low, high), abs=0.03 * (high - low))


def test_differences_between_tasks_do_not_widen_an_interval():
    found = aggregates([np.full(3, 0.25), np.full(4, 2.0)], seed=0)
    assert found["mean"] == (1.125, 1.125, 1.125)


def test_the_seed_alone_decides_an_interval():
    strata = list(np.random.default_rng(0).random((3, 6)))
    assert aggregates(strata, seed=1) == aggregates(strata, seed=1) != aggregates(strata, seed=2)


def test_a_band_has_the_binomial_quantiles():
    successes = np.repeat([[1.0], [0.0]], 10, axis=0)
    assert mean_band([successes], seed=0).at(0) == pytest.approx((0.5, 0.3, 0.7), abs=0.002)


def test_tasks_are_resampled_independently():
    # Two coins of ten throws are one of twenty. Thrown alike, they would give 0.2 to 0.8.
    successes = np.repeat([[1.0], [0.0]], 5, axis=0)
    assert mean_band([successes] * 2, seed=0).at(0) == pytest.approx((0.5, 0.3, 0.7), abs=0.051)


def test_a_profile_counts_runs_strictly_above_and_weighs_tasks_alike():
    strata = [np.array([0.0, 1.0]), np.array([0.5, 0.5, 0.5, 2.0])]
    profile = performance_profile(strata, np.array([-1, 0, 0.5, 1, 2]), seed=0)
    assert profile.value.tolist() == [1, 0.75, 0.375, 0.125, 0]
    assert (profile.low[1], profile.high[1]) == (0.5, 1)


@given(st.lists(st.tuples(scores, scores), min_size=1, max_size=3))
def test_improvement_is_the_mean_mann_whitney_statistic(pairs):
    expected = [stats.mannwhitneyu(x, y).statistic / (len(x) * len(y)) for x, y in pairs]
    found = probability_of_improvement(*zip(*pairs, strict=True), seed=0)
    assert found.value == pytest.approx(statistics.fmean(expected))
    assert (found.low is None) == any(len(side) == 1 for side in itertools.chain(*pairs))


def test_improvement_resamples_both_methods():
    generator = np.random.default_rng(0)
    x, y = generator.normal(0.5, 1, 15), generator.normal(0, 1, 15)
    expected = stats.bootstrap(
        (x, y),
        lambda x, y, axis: (x[..., None] > y[..., None, :]).mean((-1, -2)),
        method="percentile",
        rng=generator,
    ).confidence_interval
    assert probability_of_improvement([x], [y], 0)[1:] == pytest.approx(expected, abs=0.02)
