import itertools
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.interval_coverage import POPULATIONS, coverage
from rcrl_modules.report.intervals import (
    aggregates,
    difference,
    mean,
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
    found = aggregates(strata)
    assert {k: estimate.value for k, estimate in found.items()} == pytest.approx(
        definitions(strata)
    )
    has_single_seed = any(len(task) == 1 for task in strata)
    for _, low, high in found.values():
        assert (low is None, high is None) == (has_single_seed, has_single_seed)


def test_one_task_gets_students_interval():
    # The deviation is 100, and a table of t has 4.303 at 2 degrees of freedom.
    scores, expected = np.array([800.0, 900, 1000]), pytest.approx((900, 651.6, 1148.4), abs=0.05)
    found = aggregates([scores])
    assert mean(scores) == expected
    assert [found[metric] for metric in ("iqm", "median", "mean")] == [expected] * 3
    assert mean_band(np.stack([scores * 3, scores], axis=1)).at(1) == expected
    assert aggregates([scores / 1000])["optimality_gap"] == pytest.approx((0.1, 0, 0.348), abs=1e-3)


def test_two_samples_get_welchs_interval():
    x, y = np.array([1.0, 5, 2]), np.array([30.0, 10, 45, 22, 8])
    low, high = stats.ttest_ind(x, y, equal_var=False).confidence_interval()
    assert difference(x, y)[1:] == pytest.approx((low, high))
    assert aggregates([x, -y])["mean"][1:] == pytest.approx((low / 2, high / 2))


def test_the_iqm_of_one_task_gets_yuens_interval():
    # Winsorised, these are 3 3 3 4 5 6 6 6, whose squares about the mean sum to 14. Four are kept,
    # and t is 3.182 at 3 degrees of freedom.
    margin = 3.182 * (14 / (4 * 3)) ** 0.5
    found = aggregates([np.array([-50.0, 2, 3, 4, 5, 6, 7, 900])])["iqm"]
    assert found == pytest.approx((4.5, 4.5 - margin, 4.5 + margin), abs=1e-3)


def test_differences_between_tasks_do_not_widen_an_interval():
    found = aggregates([np.full(3, 0.25), np.full(4, 2.0)])
    assert found["mean"] == (1.125, 1.125, 1.125)


def test_a_profile_counts_runs_strictly_above_and_weighs_tasks_alike():
    strata = [np.array([0.0, 1.0]), np.array([0.5, 0.5, 0.5, 2.0])]
    profile = performance_profile(strata, np.array([-1, 0, 0.5, 1, 2]))
    assert profile.value.tolist() == [1, 0.75, 0.375, 0.125, 0]


@pytest.mark.parametrize("above", [0, 3, 10])
def test_a_profile_gets_wilsons_interval_over_all_runs(above):
    profile = performance_profile(np.split(np.arange(10.0), 2), np.array([9.5 - above]))
    expected = stats.binomtest(above, 10).proportion_ci(method="wilson")
    assert profile.at(0)[1:] == pytest.approx(expected)


@given(st.lists(st.tuples(scores, scores), min_size=1, max_size=3))
def test_improvement_is_the_mean_mann_whitney_statistic(pairs):
    expected = [stats.mannwhitneyu(x, y).statistic / (len(x) * len(y)) for x, y in pairs]
    found = probability_of_improvement(*zip(*pairs, strict=True))
    assert found.value == pytest.approx(statistics.fmean(expected))
    assert (found.low is None) == any(len(side) == 1 for side in itertools.chain(*pairs))


def test_three_wins_of_three_do_not_prove_an_improvement():
    found = probability_of_improvement([np.arange(3.0) + 9], [np.arange(7.0)])
    assert found == pytest.approx((1, 0.4385, 1), abs=1e-4)


@pytest.mark.parametrize(("tasks", "seeds"), [(1, 3), (1, 5), (2, 2), (6, 3)])
def test_intervals_cover_the_truth(tasks, seeds):
    # Over 200 trials, a coverage of 95% comes out within 4.6 points at three deviations.
    found = coverage(POPULATIONS["normal"](tasks), seeds, trials=200)
    assert min(found.values()) >= 0.9
