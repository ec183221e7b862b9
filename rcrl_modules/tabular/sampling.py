"""Z-learning's data set, from rollouts."""

import numpy as np
from numpy.typing import ArrayLike

from rcrl_modules.data.returns import bin_of, check_count
from rcrl_modules.tabular.mdp import MDP, probabilities

__all__ = ["sample_pairs"]


def sample_pairs(
    mdp: MDP, policy: ArrayLike, bins: int, pairs: int, *, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Draws pairs of state-actions uniformly, and rolls `policy` out once from each member.

    Returns:
        The state-actions, numbered s * actions + a, and the bins of their returns between
        `mdp.return_bounds()`: int64 [pairs, 2] each.
    """
    check_count("bins", bins)
    check_count("pairs", pairs)
    policy = probabilities("policy", policy, mdp.reward.shape)
    rng = np.random.default_rng(seed)
    starts = rng.integers(mdp.reward.size, size=(pairs, 2))
    follows = (mdp.transition[..., None] * policy).reshape(mdp.reward.size, -1)
    current, returns = starts, mdp.reward.ravel()[starts]
    for step in range(1, mdp.horizon):
        current = _draw(follows, current, rng)
        returns += mdp.discount**step * mdp.reward.ravel()[current]
    return starts, bin_of(returns, bins, *mdp.return_bounds())


def sample_tallies(chances: np.ndarray, pairs: int, *, seed: int = 0) -> np.ndarray:
    """Distributed as the tallies of :func:`sample_pairs`, at a cost that `pairs` does not change.

    Args:
        chances: the exact binned return distributions, [states, actions, K].
    """
    rng = np.random.default_rng(seed)
    z = chances.reshape(-1, chances.shape[-1])
    drawn = rng.multinomial(pairs, np.full(len(z) ** 2, 1 / len(z) ** 2)).reshape(len(z), -1)
    return np.array([rng.binomial(drawn, (z @ z.T).clip(0, 1)), drawn], dtype=float)


def _draw(chances: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each entry of `rows`, a column drawn from that row of `chances`."""
    # Row r's cumulative chances are laid over [r, r + 1], so that one search serves every row.
    cumulative = chances.cumsum(-1)
    edges = cumulative / cumulative[:, -1:] + np.arange(len(chances))[:, None]
    return edges.ravel().searchsorted(rows + rng.random(rows.shape), "right") % chances.shape[1]
