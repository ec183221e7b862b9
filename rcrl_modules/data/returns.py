"""Z-learning's labels for deep agents: the bin of each step's discounted return."""

import math

import numpy as np
import torch
from torch import Tensor

from rcrl_modules.checks import SettingError, check_range, check_trajectories
from rcrl_modules.data.time_axis import time_last

__all__ = ["binned_returns"]


def binned_returns(
    reward: Tensor,
    done: Tensor,
    *,
    bins: int,
    low: float,
    high: float,
    discount: float = 0.99,
    time_dim: int = -1,
) -> Tensor:
    """The bin of each step's discounted return, to store as "segment_id" in place of a segment.

    A return sums the rewards from its step up to the next `done` or the end of the row, with no
    bootstrap, so pass whole episodes. The bins are fixed by `low` and `high` and not by the data,
    which keeps the labels of separate calls comparable.

    A write to a buffer with :class:`~rcrl_modules.SegmentPairs` takes time in proportion to the
    stored rows that share an id with the written ones. A bin can hold most of the buffer, so
    extend it by whole episodes and not step by step.

    Args:
        reward: [..., T], or with time at `time_dim`.
        done: in the shape of `reward`.
        bins: how many bins of equal width. Each includes its lower edge.
        low, high: the bounds of the return, not of one reward. A return beyond them falls in the
            first or the last bin.
        time_dim: 0 for a time-first rollout, [T, envs].

    Returns:
        int64 in the shape of `reward`, from 0 to `bins` - 1.

    Examples:
        >>> reward, done = torch.tensor([0.0, 0.0, 1.0, 0.0]), torch.tensor([0, 0, 0, 1]).bool()
        >>> binned_returns(reward, done, bins=4, low=0.0, high=1.0, discount=0.5)
        tensor([1, 2, 3, 0])
    """
    check_count("bins", bins)
    check_range("discount", discount, 0, 1)
    if not -math.inf < low < high < math.inf:
        raise SettingError(f"low and high must be finite, with low < high; got {low} and {high}")
    reward, done = time_last(reward, done, time_dim)
    check_trajectories(reward, done)
    ends = done.bool().clone()
    ends[..., -1:] = True
    returns, total = reward.flatten().tolist(), 0.0
    for step, end in reversed(list(enumerate(ends.flatten().tolist()))):
        returns[step] = total = returns[step] + (0.0 if end else discount * total)
    labels = torch.as_tensor(bin_of(np.array(returns), bins, low, high), device=reward.device)
    return labels.view(reward.shape).movedim(-1, time_dim).contiguous()


def bin_of(returns: np.ndarray, bins: int, low: float, high: float) -> np.ndarray:
    """Which of `bins` equal bins from `low` to `high` holds each return; 0 if they have no span."""
    position = (returns - low) / ((high - low) or math.inf) * bins
    # A return on an edge must not change bin with the order in which its rewards were added.
    return np.floor(position + 1e-9).clip(0, bins - 1).astype(np.int64)


def check_count(name: str, value: int) -> None:
    if not isinstance(value, int | np.integer) or value < 1:
        raise SettingError(f"{name} must be a whole number, at least 1; got {value!r}")
