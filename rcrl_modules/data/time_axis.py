"""Finds the time dimension of trajectories, which the rules for labels want last."""

from torch import Tensor


def time_last(reward: Tensor, done: Tensor, time_dim: int) -> tuple[Tensor, Tensor]:
    if reward.ndim == 0 or reward.shape != done.shape:
        return reward, done  # `check_trajectories` reports these, in the caller's own layout.
    check_time_dim(time_dim, reward.shape)
    return reward.movedim(time_dim, -1), done.movedim(time_dim, -1)


def check_time_dim(time_dim: int, shape: tuple[int, ...]) -> None:
    if not -len(shape) <= time_dim < len(shape):
        raise ValueError(f"time_dim must be a dimension of shape {list(shape)}; got {time_dim}")
