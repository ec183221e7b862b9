"""Measures each claim of Liu et al.'s ICLR 2021 talk. A check returns rows for a table."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from rcrl_modules.tabular.abstractions import TOLERANCE, bisimulation, group_rows, z_irrelevance
from rcrl_modules.tabular.distributions import return_distributions
from rcrl_modules.tabular.examples import random_mdp
from rcrl_modules.tabular.learning import brute_force, fit_table, search, tally
from rcrl_modules.tabular.mdp import MDP
from rcrl_modules.tabular.sampling import sample_pairs, sample_tallies

Rows = list[dict[str, Any]]
DELTA = 0.05
MAX_ROLLED_OUT = 10**6  # pairs; these take about a second


def check_sizes(mdp: MDP, policy: np.ndarray, bins: int) -> Rows:
    """Proposition 1."""
    binned, exact = (int(z_irrelevance(mdp, policy, k).max()) + 1 for k in (bins, None))
    states = bisimulation(mdp)
    bound = (int(states.max()) + 1) * mdp.actions
    first_of_class = np.unique(states, return_index=True)[1][states]
    row = {
        "state_actions": mdp.reward.size,
        "N_K": binned,
        "N_inf": exact,
        "bound": bound,
        "respects_bisimulation": np.allclose(policy, policy[first_of_class], 0, TOLERANCE),
        "holds": binned <= exact <= bound,
    }
    return [row]


def check_q_error(mdp: MDP, policy: np.ndarray, bin_counts: Sequence[int]) -> Rows:
    """Proposition 2, with a class's Q-value read from the binned returns of its first member."""
    low, high = mdp.return_bounds()
    rows = []
    for bins in bin_counts:
        centres, chances = return_distributions(mdp, policy, bins)
        classes = z_irrelevance(mdp, policy, bins)
        q_of_class = (chances @ centres).ravel()[np.unique(classes, return_index=True)[1]]
        error = float(np.abs(q_of_class[classes] - mdp.q_values(policy)).max())
        bound = (high - low) / bins
        holds = error <= bound + TOLERANCE * max(abs(low), abs(high))
        rows.append(
            {"K": bins, "N_K": len(q_of_class), "q_error": error, "bound": bound, "holds": holds}
        )
    return rows


def check_learning(
    mdp: MDP, policy: np.ndarray, bins: int, sizes: Sequence[int], seeds: int
) -> Rows:
    """Theorem 1 and Corollary 1, with as many classes as the true abstraction has."""
    _, chances = return_distributions(mdp, policy, bins)
    truth = z_irrelevance(mdp, policy, bins).ravel()
    classes = int(truth.max()) + 1
    rows = []
    for n in sizes:
        errors, recovered, fitted = [], 0, 0
        for seed in range(seeds):
            if n <= MAX_ROLLED_OUT:
                tallies = tally(*sample_pairs(mdp, policy, bins, n, seed=seed), len(truth))
            else:
                tallies = sample_tallies(chances, n, seed=seed)
            fit = search(tallies, classes, seed=seed)
            errors.append(encoder_error(fit.encoder, chances))
            recovered += np.array_equal(group_rows(fit.encoder[:, None]), truth)
            fitted += fit.loss <= fit_table(tallies, truth, classes).loss + 1e-12
        bound = error_bound(n, classes, len(truth))
        rows.append(
            {
                "n": n,
                "data": "rollouts" if n <= MAX_ROLLED_OUT else "counts",
                "mean_error": fmean(errors),
                "max_error": max(errors),
                "bound": bound,
                "holds": max(errors) <= bound,
                "one_class_error": encoder_error(np.zeros_like(truth), chances),
                "seeds": seeds,
                "recovered": recovered,
                "loss_at_most_true": fitted,
            }
        )
    return rows


def check_optimiser(sizes: Sequence[int], cases: int) -> Rows:
    """Theorem 1 is about the exact minimiser. Here are 8 state-actions, in 3 classes."""
    rows = []
    for n in sizes:
        gaps = []
        for seed in range(cases):
            mdp = random_mdp(4, 2, copies=1, seed=seed)
            tallies = tally(*sample_pairs(mdp, mdp.greedy_policy(1.0), 4, n, seed=seed), 8)
            gaps.append(abs(search(tallies, 3, seed=seed).loss - brute_force(tallies, 3).loss))
        exact = sum(gap < 1e-12 for gap in gaps)
        rows.append({"n": n, "cases": cases, "exact": exact, "max_gap": round(max(gaps), 12)})
    return rows


def check_labels(
    mdp: MDP, policy: np.ndarray, bin_counts: Sequence[int], pairs: int = 20_000
) -> Rows:
    """The share of uniform pairs whose returns fall in one bin. A half would be balanced."""
    rows = []
    for bins in bin_counts:
        _, labels = sample_pairs(mdp, policy, bins, pairs)
        sampled = float((labels[:, 0] == labels[:, 1]).mean())
        mixture = return_distributions(mdp, policy, bins)[1].mean((0, 1))
        rows.append({"K": bins, "sampled": sampled, "exact": float(mixture @ mixture)})
    return rows


def encoder_error(encoder: np.ndarray, chances: np.ndarray) -> float:
    """Theorem 1's left side, for uniform d and the worst x'."""
    z = chances.reshape(len(encoder), -1)
    overlap = z @ z.T
    per_probe = sum(
        np.abs(overlap[encoder == encoder[x]] - overlap[x]).sum(0) for x in range(len(z))
    )
    error = float(np.max(per_probe)) / len(z) ** 2
    return error if error > TOLERANCE else 0.0


def error_bound(n: int, classes: int, state_actions: int) -> float:
    """Theorem 1's right side, where every map from state-actions to classes is an encoder."""
    log_encoders = state_actions * math.log(classes)
    terms = 3 + 4 * classes**2 * math.log(n) + 4 * log_encoders + 4 * math.log(2 / DELTA)
    return math.sqrt(8 * classes / n * terms)
