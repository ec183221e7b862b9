"""The claims of the ICLR 2021 talk, and the conditions that they need."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcrl_modules.tabular import (
    MDP,
    bisimulation,
    claims,
    gridworld,
    random_mdp,
    return_distributions,
    sample_pairs,
    z_irrelevance,
    z_learning,
)
from rcrl_modules.tabular.examples import counterexample
from rcrl_modules.tabular.learning import search
from rcrl_modules.tabular.sampling import sample_tallies

seeds = st.integers(0, 10**6)
mdps = st.builds(
    random_mdp,
    states=st.integers(1, 4),
    actions=st.integers(1, 3),
    copies=st.integers(1, 3),
    horizon=st.integers(1, 5),
    discount=st.sampled_from([0.5, 0.9, 1.0]),
    seed=seeds,
) | st.builds(gridworld, st.integers(1, 4), slip=st.sampled_from([0.0, 0.3]))


def any_policy(mdp, seed):
    return np.random.default_rng(seed).dirichlet(np.ones(mdp.actions), size=mdp.states)


@given(mdps, seeds, st.integers(1, 20))
def test_proposition_1_for_policies_that_respect_the_bisimulation(mdp, seed, bins):
    states = bisimulation(mdp)
    policy = any_policy(mdp, seed)[states]
    binned, exact = (len(np.unique(z_irrelevance(mdp, policy, k))) for k in (bins, None))
    assert binned <= exact <= len(set(states)) * mdp.actions
    [row] = claims.check_sizes(mdp, policy, bins)
    assert (row["N_K"], row["N_inf"], row["respects_bisimulation"]) == (binned, exact, True)


def test_proposition_1_fails_for_a_policy_that_tells_bisimilar_states_apart():
    mdp, policy = counterexample()
    assert bisimulation(mdp).tolist() == [0, 0]
    returns, chances = return_distributions(mdp, policy)
    assert returns[chances.argmax(-1)].tolist() == [[0, 1], [2, 3]]
    [row] = claims.check_sizes(mdp, policy, 4)
    assert (row["N_inf"], row["bound"]) == (4, 2)
    assert not row["holds"]
    assert not row["respects_bisimulation"]


@given(mdps, seeds, st.integers(1, 20))
def test_proposition_2_for_any_policy_and_with_half_the_bound(mdp, seed, bins):
    policy = any_policy(mdp, seed)
    low, high = mdp.return_bounds()
    classes, q = z_irrelevance(mdp, policy, bins), mdp.q_values(policy)
    least_error = max(np.ptp(q[classes == c]) / 2 for c in np.unique(classes))
    [row] = claims.check_q_error(mdp, policy, [bins])
    assert least_error - 1e-9 <= row["q_error"] <= (high - low) / bins / 2 + 1e-9
    assert row["holds"]


def test_proposition_2_needs_the_bounds_of_the_return_and_not_of_one_reward():
    mdp = MDP(np.eye(3)[:, None], [[0.0], [0.4], [1.0]], horizon=10)  # Returns 0, 4 and 10.
    assert z_irrelevance(mdp, np.ones((3, 1)), 2).ravel().tolist() == [0, 0, 1]
    [row] = claims.check_q_error(mdp, np.ones((3, 1)), [2])
    assert (row["q_error"], row["bound"]) == (2.5, 5)


@given(seeds)
def test_the_left_side_of_theorem_1_against_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    z, encoder = rng.dirichlet(np.ones(3), size=6), rng.integers(3, size=6)
    merged = [(a, b) for a, b in product(range(6), repeat=2) if encoder[a] == encoder[b]]
    expected = max(sum(abs(probe @ (z[a] - z[b])) for a, b in merged) / 36 for probe in z)
    assert claims.encoder_error(encoder, z) == pytest.approx(expected)


def test_the_right_side_of_theorem_1():
    # sqrt(16 / 1e4 * (3 + 16 ln 1e4 + 4 ln 2^8 + 4 ln 40))
    assert claims.error_bound(10_000, classes=2, state_actions=8) == pytest.approx(0.54743, 1e-4)


@settings(max_examples=10)
@given(seeds)
def test_theorem_1_where_the_bound_rules_out_an_encoder_that_learns_nothing(seed):
    mdp = random_mdp(2, copies=2, seed=seed)
    [row] = claims.check_learning(mdp, mdp.greedy_policy(0.2), 4, [10**8], seeds=1)
    assert row["max_error"] <= row["bound"] < 0.02
    assert row["loss_at_most_true"] == 1


def test_theorem_1_and_corollary_1_from_rollouts():
    mdp = gridworld(2)
    few, many = claims.check_learning(mdp, mdp.greedy_policy(0.2), 4, [30, 200_000], seeds=2)
    assert (few["recovered"], many["recovered"]) == (0, 2)
    assert many["max_error"] == 0 < few["max_error"]
    assert many["bound"] < 1


def test_theorem_1_fails_with_too_few_classes():
    mdp, policy = counterexample()
    chances = return_distributions(mdp, policy, 4)[1]
    fit = z_learning(*sample_pairs(mdp, policy, 4, 200_000), state_actions=4, classes=1)
    assert claims.encoder_error(fit.encoder, chances) == 6 / 16
    assert claims.error_bound(200_000, classes=1, state_actions=4) < 0.06


@settings(max_examples=15)
@given(seeds, st.integers(0, 2))
def test_corollary_1_merges_only_equal_distributions(seed, spare_classes):
    # Chances in eighths keep the classes apart by more than a finite n can miss.
    rng = np.random.default_rng(seed)
    transition = np.eye(4)[rng.integers(4, size=(4, 2, 2))].mean(2)
    mdp, policy = MDP(transition, rng.integers(2, size=(4, 2)), horizon=2), np.full((4, 2), 0.5)
    truth = z_irrelevance(mdp, policy, 3).ravel()
    tallies = sample_tallies(return_distributions(mdp, policy, 3)[1], 10**8, seed=seed)
    encoder = search(tallies, truth.max() + 1 + spare_classes).encoder
    assert all(len(set(truth[encoder == c])) == 1 for c in encoder)


def test_label_shares():
    mdp, policy = counterexample()
    rows = claims.check_labels(mdp, policy, [1, 2, 3, 4])
    assert [row["exact"] for row in rows] == [1, 1 / 2, 3 / 8, 1 / 4]
    assert [row["sampled"] for row in rows] == pytest.approx([1, 1 / 2, 3 / 8, 1 / 4], abs=0.015)


def test_labels_are_unbalanced_under_a_sparse_reward():
    mdp = gridworld(8, horizon=20, discount=0.95)
    [row] = claims.check_labels(mdp, mdp.greedy_policy(1.0), [4], pairs=2000)
    assert row["sampled"] > 0.7
