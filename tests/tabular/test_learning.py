"""The sampled data, and the optimiser against brute force."""

from collections import defaultdict
from itertools import product
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcrl_modules.tabular import MDP, random_mdp, return_distributions, sample_pairs, z_learning
from rcrl_modules.tabular.learning import brute_force, tally
from rcrl_modules.tabular.sampling import sample_tallies


def plain_loss(encoder, pairs, bins):
    cells = defaultdict(list)
    for (x1, x2), (bin1, bin2) in zip(pairs.tolist(), bins.tolist(), strict=True):
        cells[encoder[x1], encoder[x2]].append(bin1 == bin2)
    means = {cell: fmean(labels) for cell, labels in cells.items()}
    return fmean((means[cell] - y) ** 2 for cell, labels in cells.items() for y in labels)


def noise(seed, state_actions, n):
    """Labels that no abstraction explains: the search's hardest case."""
    rng = np.random.default_rng(seed)
    return rng.integers(state_actions, size=(n, 2)), rng.integers(2, size=(n, 2))


@given(st.integers(0, 1000), st.sampled_from([(5, 3), (7, 2)]), st.sampled_from([1, 10, 80]))
def test_the_search_finds_the_minimum_of_small_cases(seed, size, n):
    state_actions, classes = size
    pairs, bins = noise(seed, state_actions, n)
    encoders = product(range(classes), repeat=state_actions)
    least = min(plain_loss(encoder, pairs, bins) for encoder in encoders)
    fit = z_learning(pairs, bins, state_actions=state_actions, classes=classes)
    predicted = fit.discriminator[tuple(fit.encoder[pairs].T)]
    assert np.square(predicted - (bins[:, 0] == bins[:, 1])).mean() == pytest.approx(least)
    assert fit.loss == pytest.approx(least)
    assert brute_force(tally(pairs, bins, state_actions), classes).loss == pytest.approx(least)


@pytest.mark.parametrize("seed", range(3))
def test_no_single_move_improves_one_descent(seed):
    pairs, bins = noise(seed, 15, 400)
    fit = z_learning(pairs, bins, state_actions=15, classes=4, restarts=1)
    for x, target in product(range(15), range(4)):
        moved = np.where(np.arange(15) == x, target, fit.encoder).tolist()
        assert plain_loss(moved, pairs, bins) > fit.loss - 1e-12


@pytest.mark.parametrize("seed", range(3))
def test_rollouts_and_drawn_tallies_follow_the_exact_distributions(seed):
    mdp = random_mdp(2, copies=2, seed=seed)
    policy = np.random.default_rng(seed).dirichlet([1, 1], size=4)
    chances = return_distributions(mdp, policy, 5)[1]
    z = chances.reshape(8, 5)
    pairs, bins = sample_pairs(mdp, policy, 5, 100_000, seed=seed)
    seen = [np.bincount(bins[pairs == x], minlength=5) / (pairs == x).sum() for x in range(8)]
    np.testing.assert_allclose(seen, z, atol=0.015)
    for shared, drawn in (tally(pairs, bins, 8), sample_tallies(chances, 100_000, seed=seed)):
        assert drawn.sum() == 100_000
        np.testing.assert_allclose(drawn, 100_000 / 64, rtol=0.12)
        np.testing.assert_allclose(shared / drawn, z @ z.T, atol=0.05)


def test_a_sampled_return_on_an_edge_falls_in_the_upper_bin():
    mdp = MDP(np.eye(3)[:, None], [[0.0], [0.1], [0.2]], horizon=10)  # 10 * 0.1 adds to under 1.
    pairs, bins = sample_pairs(mdp, np.ones((3, 1)), 4, 50)
    assert bins.tolist() == np.array([0, 2, 3])[pairs].tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pairs": [0, 1]}, r"shape \[n, 2\]"),
        ({"pairs": [[0, 2]]}, "pairs must be from 0 to 1"),
        ({"return_bins": [[0.3, 0.4]]}, "return_bins must hold integers"),
        ({"classes": 0}, "classes must be a whole number"),
    ],
)
def test_bad_data_is_named(change, message):
    good = {"pairs": [[0, 1]], "return_bins": [[3, 3]], "state_actions": 2, "classes": 2}
    with pytest.raises(ValueError, match=message):
        z_learning(**good | change)
