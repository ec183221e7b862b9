"""The coarsest Z-irrelevance abstraction and the coarsest bisimulation."""

import numpy as np
from numpy.typing import ArrayLike

from rcrl_modules.tabular.distributions import return_distributions
from rcrl_modules.tabular.mdp import MDP

__all__ = ["bisimulation", "z_irrelevance"]

TOLERANCE = 1e-12  # Chances closer than this differ by rounding alone.


def z_irrelevance(mdp: MDP, policy: ArrayLike, bins: int | None = None) -> np.ndarray:
    """Gives two state-actions one class exactly where their return distributions are equal.

    Args:
        policy, bins: as in :func:`return_distributions`.

    Returns:
        int64 [states, actions]: classes from 0, in order of first appearance.
    """
    _, chances = return_distributions(mdp, policy, bins)
    return group_rows(chances.reshape(mdp.reward.size, -1)).reshape(mdp.reward.shape)


def bisimulation(mdp: MDP) -> np.ndarray:
    """The fewest classes of states within which each action has one reward, and one chance of
    reaching each class. It depends on no policy, horizon or discount.

    Returns:
        int64 [states]: classes from 0, in order of first appearance.
    """
    classes = group_rows(mdp.reward / (np.abs(mdp.reward).max() or 1))
    while True:
        into_class = mdp.transition @ np.eye(classes.max() + 1)[classes]
        finer = group_rows(np.column_stack([classes, into_class.reshape(mdp.states, -1)]))
        if finer.max() == classes.max():
            return classes
        classes = finer


def group_rows(rows: np.ndarray) -> np.ndarray:
    """Numbers equal rows alike, in order of first appearance."""
    # Rounding and then np.unique would part two near-equal values that straddle a digit.
    classes = np.full(len(rows), -1, dtype=np.int64)
    while len(free := np.flatnonzero(classes < 0)):
        equal = np.abs(rows[free] - rows[free[0]]).max(-1) <= TOLERANCE
        classes[free[equal]] = classes.max() + 1
    return classes
