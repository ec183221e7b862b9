"""The MDPs that come with the library, and a reader for the user's own."""

from pathlib import Path
from zipfile import is_zipfile

import numpy as np

from rcrl_modules.checks import SettingError, check_range
from rcrl_modules.data.returns import check_count
from rcrl_modules.tabular.mdp import MDP, probabilities

__all__ = ["gridworld", "random_mdp"]


def gridworld(size: int = 3, *, slip: float = 0.0, horizon: int = 6, discount: float = 0.8) -> MDP:
    """A square room with one reward: any action in the bottom right cell pays 1 and ends it.

    States are the cells, row by row, and then the end. Actions are up, down, left and right; a
    wall stops the move. With chance `slip` the move takes a uniformly drawn direction.
    """
    check_count("size", size)
    check_range("slip", slip, 0, 1)
    goal, end = size * size - 1, size * size
    moves = np.zeros((end + 1, 4, end + 1))
    for cell in range(goal):
        for action, step in enumerate([(-1, 0), (1, 0), (0, -1), (0, 1)]):
            row, column = np.add(divmod(cell, size), step).clip(0, size - 1)
            moves[cell, action, row * size + column] = 1
    moves[goal:, :, end] = 1
    reward = np.zeros((end + 1, 4))
    reward[goal] = 1
    return MDP((1 - slip) * moves + slip * moves.mean(1, keepdims=True), reward, horizon, discount)


def random_mdp(
    states: int = 3,
    actions: int = 2,
    *,
    copies: int = 4,
    horizon: int = 4,
    discount: float = 0.8,
    seed: int = 0,
) -> MDP:
    """A random MDP of `states` * `copies` states, in which the copies of a state are bisimilar.

    Each action pays 0, 0.5 or 1 and leads to at most two of the `states`. Which copy it reaches
    is random too, and differs from copy to copy. State s is a copy of s // `copies`.
    """
    for name, count in (("states", states), ("actions", actions), ("copies", copies)):
        check_count(name, count)
    rng = np.random.default_rng(seed)
    reward = rng.integers(3, size=(states, actions)) / 2
    successors = np.eye(states)[rng.integers(states, size=(states, actions, 2))]
    chances = rng.dirichlet(np.ones(2), size=(states, actions))
    original = (chances[..., None] * successors).sum(2).repeat(copies, 0)
    split = rng.dirichlet(np.ones(copies), size=original.shape)
    transition = (original[..., None] * split).reshape(len(original), actions, -1)
    return MDP(transition, reward.repeat(copies, 0), horizon, discount)


def counterexample() -> tuple[MDP, np.ndarray]:
    """Two bisimilar states, and a policy that breaks Proposition 1 by acting apart in them."""
    stay = np.eye(2)[:, None].repeat(2, 1)
    return MDP(stay, reward=[[0, 1], [0, 1]], horizon=3), np.eye(2)


def read_problem(path: Path) -> tuple[MDP, np.ndarray]:
    """An MDP and a policy from a file that `numpy.savez` wrote."""
    if not is_zipfile(path):
        raise SettingError(f"{path} is {'not an .npz file' if path.exists() else 'missing'}")
    with np.load(path) as file:
        if set(file) - {"discount"} != {"transition", "reward", "policy", "horizon"}:
            raise SettingError(
                f"{path} must hold transition, reward, policy, horizon and optionally discount; "
                f"it has: {', '.join(file)}"
            )
        try:
            numbers = {name: file[name].item() for name in ("horizon", "discount") if name in file}
            mdp = MDP(file["transition"], file["reward"], **numbers)
            return mdp, probabilities("policy", file["policy"], mdp.reward.shape)
        except (TypeError, ValueError) as error:
            raise SettingError(f"{path}: {error}") from error
