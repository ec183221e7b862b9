"""MDPs, return distributions and abstractions, against enumeration."""

from collections import Counter
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcrl_modules.tabular import (
    MDP,
    bisimulation,
    distributions,
    gridworld,
    random_mdp,
    return_distributions,
    z_irrelevance,
)


@st.composite
def problems(draw):
    """Chances in halves and rewards in tenths, so that ties and returns on an edge are common."""
    states, actions = draw(st.integers(1, 4)), draw(st.integers(1, 2))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    transition = np.eye(states)[rng.integers(states, size=(states, actions, 2))].mean(2)
    policy = np.eye(actions)[rng.integers(actions, size=(states, 2))].mean(1)
    reward = rng.choice([-0.1, 0.2, 0.3][: draw(st.integers(2, 3))], size=(states, actions))
    discount = draw(st.sampled_from([1.0, 0.9, 0.5, 0.0]))
    return MDP(transition, reward, draw(st.integers(1, 4)), discount), policy


def every_path(mdp, policy, state, action, steps):
    """{return: chance}, in exact fractions."""
    reward, discount = Fraction(str(mdp.reward[state, action])), Fraction(str(mdp.discount))
    if steps == 1:
        return {reward: 1}
    total = Counter()
    for s, a in np.ndindex(mdp.reward.shape):
        if chance := Fraction(mdp.transition[state, action, s] * policy[s, a]):
            for later, later_chance in every_path(mdp, policy, s, a, steps - 1).items():
                total[reward + discount * later] += chance * later_chance
    return dict(total)


def enumerate_returns(mdp, policy):
    return [every_path(mdp, policy, *x, mdp.horizon) for x in np.ndindex(mdp.reward.shape)]


def numbered(items):
    distinct = [item for at, item in enumerate(items) if items.index(item) == at]
    return [distinct.index(item) for item in items]


@given(problems())
def test_exact_returns_their_classes_and_their_means(problem):
    mdp, policy = problem
    paths = enumerate_returns(mdp, policy)
    values = sorted(set().union(*paths))
    returns, chances = return_distributions(mdp, policy)
    np.testing.assert_allclose(returns, np.array(values, float), atol=1e-12)
    assert chances.reshape(len(paths), -1).tolist() == [
        [z.get(v, 0) for v in values] for z in paths
    ]
    assert z_irrelevance(mdp, policy).ravel().tolist() == numbered(paths)
    means = [float(sum(value * chance for value, chance in z.items())) for z in paths]
    np.testing.assert_allclose(mdp.q_values(policy).ravel(), means, atol=1e-12)


@given(problems(), st.integers(1, 8))
def test_bins_span_the_returns_of_every_policy(problem, bins):
    mdp, policy = problem
    possible = set().union(*enumerate_returns(mdp, np.ones_like(policy) / mdp.actions))
    low, high = min(possible), max(possible)
    assert mdp.return_bounds() == pytest.approx((float(low), float(high)))
    expected = np.zeros((mdp.reward.size, bins))
    for x, z in enumerate(enumerate_returns(mdp, policy)):
        for value, chance in z.items():
            expected[x, min((value - low) * bins // (high - low or 1), bins - 1)] += chance
    centres, chances = return_distributions(mdp, policy, bins)
    edges = np.linspace(float(low), float(high), bins + 1)
    np.testing.assert_allclose(centres, (edges[1:] + edges[:-1]) / 2, atol=1e-12)
    assert chances.reshape(-1, bins).tolist() == expected.tolist()
    assert z_irrelevance(mdp, policy, bins).ravel().tolist() == numbered(expected.tolist())


@given(problems())
def test_bisimulation_is_the_coarsest_of_all_partitions(problem):
    mdp, _ = problem

    def is_bisimulation(classes):
        into = [mdp.transition[..., np.equal(classes, c)].sum(-1) for c in classes]
        behaviour = np.stack([mdp.reward, *into], -1).tolist()
        return all(behaviour[s] == behaviour[classes.index(c)] for s, c in enumerate(classes))

    partitions = {tuple(numbered(p)) for p in product(range(mdp.states), repeat=mdp.states)}
    assert tuple(bisimulation(mdp)) == min(filter(is_bisimulation, partitions), key=max)


def test_bisimulation_follows_a_chain_to_its_end():
    chain = np.eye(6)[[1, 2, 3, 4, 4, 2], None]
    mdp = MDP(chain, [[0], [0], [0], [0], [1], [0]], horizon=1)
    assert bisimulation(mdp).tolist() == [0, 1, 2, 3, 4, 1]


@given(st.integers(0, 1000))
def test_copies_are_bisimilar_and_the_greedy_policy_treats_them_alike(seed):
    mdp = random_mdp(3, copies=2, seed=seed)
    classes, policy = bisimulation(mdp), mdp.greedy_policy(0.1)
    assert classes[::2].tolist() == classes[1::2].tolist()
    assert policy[::2].tolist() == policy[1::2].tolist()
    assert not np.allclose(mdp.transition[::2], mdp.transition[1::2])


def test_gridworld():
    mdp = gridworld(2, discount=0.5)
    assert mdp.greedy_policy(0.2)[0] == pytest.approx([0.05, 0.45, 0.05, 0.45])
    assert mdp.q_values(mdp.greedy_policy()).tolist() == [
        [0.125, 0.25, 0.125, 0.25],
        [0.25, 0.5, 0.125, 0.25],
        [0.125, 0.25, 0.25, 0.5],
        [1, 1, 1, 1],
        [0, 0, 0, 0],
    ]
    assert gridworld(2, slip=0.4).transition[0, 3] == pytest.approx([0.2, 0.7, 0.1, 0, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transition": [[1.0]]}, r"transition must have shape \[1, 2, 1\]"),
        ({"transition": [[[1.0], [0.9]]]}, r"transition\[0, 1\] must sum to 1; got 0.9"),
        ({"transition": [[[1.0], [np.nan]]]}, "transition must hold probabilities"),
        ({"reward": [0.0, 1.0]}, r"reward must have shape \[states, actions\]"),
        ({"reward": [[0.0, np.inf]]}, "reward must be finite"),
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"discount": 1.1}, "discount must be from 0 to 1"),
        ({"policy": [0]}, r"policy must have shape \[1, 2\]"),
        ({"policy": [[1.5, -0.5]]}, "policy must hold probabilities; got -0.5"),
        ({"bins": 0}, "bins must be a whole number"),
    ],
)
def test_bad_arrays_are_named(change, message):
    def solve(policy=((0.5, 0.5),), bins=2, **arrays):
        good = {"transition": [[[1.0], [1.0]]], "reward": [[0.0, 1.0]], "horizon": 2}
        return_distributions(MDP(**good | arrays), policy, bins)

    with pytest.raises(ValueError, match=message):
        solve(**change)


def test_too_many_distinct_returns_are_refused_before_they_fill_the_memory(monkeypatch):
    monkeypatch.setattr(distributions, "MAX_ENTRIES", 100)
    with pytest.raises(ValueError, match="64 distinct returns after 6 of 50 steps"):
        return_distributions(MDP([[[1], [1]]], [[0, 1]], 50, 0.5), [[0.5, 0.5]])
