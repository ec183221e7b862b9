"""Exact return distributions."""

import numpy as np
from numpy.typing import ArrayLike

from rcrl_modules.checks import SettingError
from rcrl_modules.data.returns import bin_of, check_count
from rcrl_modules.tabular.mdp import MDP, probabilities

__all__ = ["return_distributions"]

MAX_ENTRIES = 20_000_000  # 160 MB a table


def return_distributions(
    mdp: MDP, policy: ArrayLike, bins: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The distribution of each state-action's return, when `policy` chooses the later actions.

    Args:
        policy: [states, actions].
        bins: how many equal bins to lay between `mdp.return_bounds()`. Only the finished return
            is binned, so no rounding builds up over the steps. None keeps every distinct return.

    Returns:
        The bins' centres or the distinct returns, ascending [K], and their chances
        [states, actions, K].

    Examples:
        >>> coin = MDP(transition=[[[1.0], [1.0]]], reward=[[0.0, 1.0]], horizon=2)
        >>> returns, chances = return_distributions(coin, [[0.5, 0.5]])
        >>> returns.tolist(), chances[0, 1].tolist()
        ([0.0, 1.0, 2.0], [0.0, 0.5, 0.5])
    """
    if bins is not None:
        check_count("bins", bins)
    policy = probabilities("policy", policy, mdp.reward.shape)
    returns, chances = np.zeros(1), np.ones((*mdp.reward.shape, 1))
    for steps in range(1, mdp.horizon + 1):
        later = mdp.transition @ (policy[..., None] * chances).sum(1)
        state, action, atom = later.nonzero()
        returns, merged = _distinct(mdp.reward[state, action] + mdp.discount * returns[atom])
        if mdp.reward.size * len(returns) > MAX_ENTRIES:
            raise SettingError(
                f"{len(returns):,} distinct returns after {steps} of {mdp.horizon} steps are too "
                "many to list. Shorten the horizon, or round the rewards and use a discount of 1"
            )
        chances = np.zeros((*mdp.reward.shape, len(returns)))
        np.add.at(chances, (state, action, merged), later[state, action, atom])
    if bins is None:
        return returns, chances
    low, high = mdp.return_bounds()
    binned = np.zeros((*mdp.reward.shape, bins))
    np.add.at(binned.T, bin_of(returns, bins, low, high), chances.T)
    return low + (np.arange(bins) + 0.5) * (high - low) / bins, binned


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse, but 0.1 + 0.2 and 0.3 count as one value."""
    unique, inverse = np.unique(values, return_inverse=True)
    is_new = np.diff(unique, prepend=-np.inf) > 1e-13 * np.abs(unique).max()
    return unique[is_new], (is_new.cumsum() - 1)[inverse]
