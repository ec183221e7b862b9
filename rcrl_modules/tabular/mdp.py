"""A finite MDP with a finite horizon, and what dynamic programming says about it."""

import numpy as np
from numpy.typing import ArrayLike

from rcrl_modules.checks import SettingError, check_range
from rcrl_modules.data.returns import check_count

__all__ = ["MDP"]


class MDP:
    """A state-action's return is the discounted sum of `horizon` rewards, its own first.

    To end episodes sooner, lead them to a state that loops on itself and pays 0.

    Args:
        transition: [states, actions, states], the chance of each next state.
        reward: [states, actions].

    Examples:
        >>> MDP(transition=[[[1.0], [1.0]]], reward=[[0.0, 1.0]], horizon=3).return_bounds()
        (0.0, 3.0)
    """

    def __init__(
        self, transition: ArrayLike, reward: ArrayLike, horizon: int, discount: float = 1.0
    ) -> None:
        check_count("horizon", horizon)
        check_range("discount", discount, 0, 1)
        self.horizon, self.discount = horizon, discount
        self.reward = np.array(reward, dtype=float)
        if self.reward.ndim != 2 or self.reward.size == 0:
            raise SettingError(
                f"reward must have shape [states, actions]; got {list(self.reward.shape)}"
            )
        if not np.isfinite(self.reward).all():
            raise SettingError("reward must be finite")
        self.states, self.actions = self.reward.shape
        self.transition = probabilities("transition", transition, (*self.reward.shape, self.states))

    def return_bounds(self) -> tuple[float, float]:
        """R_min and R_max: the lowest and the highest return that any policy can meet."""

        def highest(reward: np.ndarray) -> float:
            best = np.zeros(self.states)
            for _ in range(self.horizon):
                luckiest = np.where(self.transition > 0, best, -np.inf).max(-1)
                best = (reward + self.discount * luckiest).max(-1)
            return float(best.max())

        return 0.0 - highest(-self.reward), highest(self.reward)

    def q_values(self, policy: ArrayLike) -> np.ndarray:
        """The expected returns [states, actions] under a policy [states, actions]."""
        policy = probabilities("policy", policy, self.reward.shape)
        q = np.zeros_like(self.reward)
        for _ in range(self.horizon):
            q = self.reward + self.discount * self.transition @ (policy * q).sum(-1)
        return q

    def greedy_policy(self, epsilon: float = 0.0) -> np.ndarray:
        """The policy [states, actions] that is epsilon-greedy on the optimal Q-values.

        Tied actions share their chance, so bisimilar states act alike. `epsilon=1` is uniform.
        """
        check_range("epsilon", epsilon, 0, 1)
        q = np.zeros_like(self.reward)
        for _ in range(self.horizon):
            q = self.reward + self.discount * self.transition @ q.max(-1)
        best = q >= q.max(-1, keepdims=True) - 1e-9 * np.abs(q).max()
        return (1 - epsilon) * best / best.sum(-1, keepdims=True) + epsilon / self.actions


def probabilities(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Checks for a distribution along the last axis, and rescales away float32's rounding."""
    array = np.asarray(values, dtype=float)
    if array.shape != shape:
        raise SettingError(f"{name} must have shape {list(shape)}; got {list(array.shape)}")
    if not (array >= 0).all():
        raise SettingError(f"{name} must hold probabilities; got {array[~(array >= 0)][0]}")
    total = array.sum(-1)
    if len(wrong := np.argwhere(np.abs(total - 1) > 1e-5)):
        raise SettingError(
            f"{name}{wrong[0].tolist()} must sum to 1; got {total[tuple(wrong[0])]:g}"
        )
    return array / total[..., None]
