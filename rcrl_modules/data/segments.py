"""Cuts trajectories into segments of similar return, while collecting or afterwards."""

import secrets
from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from torch import Tensor
from torchrl.data import Composite, Unbounded
from torchrl.envs import Transform

from rcrl_modules.checks import check_finite, check_range, check_trajectories, read_per_row

__all__ = ["SegmentCounter", "add_segment_ids", "segment_ids"]


def segment_ids(reward: Tensor, done: Tensor, *, threshold: float = 0.0) -> Tensor:
    """Numbers the segments of trajectories, from 0.

    A segment closes at the step where its summed |reward| exceeds `threshold`, or where `done`
    is set. That step belongs to the segment it closes. Rows never share an id, but two calls
    do: to fill a replay buffer batch by batch, use :func:`add_segment_ids`.

    Args:
        reward: [..., T], time last.
        done: [..., T].

    Returns:
        int64 [..., T].

    Examples:
        >>> segment_ids(torch.tensor([0.0, 1.0, 0.0, 0.0]), torch.tensor([0, 0, 1, 0]).bool())
        tensor([0, 0, 1, 2])
    """
    check_trajectories(reward, done)
    return _number_segments(reward, done, threshold)


def add_segment_ids(
    data: TensorDictBase, *, threshold: float = 0.0, boundary_keys: Sequence[NestedKey] = ()
) -> TensorDictBase:
    """Adds "segment_id" to steps that were collected without :class:`SegmentCounter`.

    Ids are not shared with any other call, so a segment also ends where `data` ends.

    Args:
        data: batch size [..., T], in time order, with "reward" and "done" under "next".
        boundary_keys: flags under "next" that also close a segment.

    Returns:
        A shallow copy of `data` with "segment_id", int64 [..., T, 1].
    """
    if data.ndim == 0:
        raise ValueError("the data must have batch size [..., T]; got []")
    reward = read_per_row(data, ("next", "reward"), "one reward per step")
    check_finite(("next", "reward"), reward)
    done = _any_flag(data, [unravel_key(("next", key)) for key in ("done", *boundary_keys)])
    if ("collector", "traj_ids") in data.keys(include_nested=True):
        # A flattened batch of several environments changes trajectory without a done flag.
        trajectory = read_per_row(data, ("collector", "traj_ids"), "trajectory ids")
        done[..., :-1] |= trajectory[..., :-1] != trajectory[..., 1:]
    ids = _number_segments(reward, done, threshold) + _first_id()
    return data.copy().set("segment_id", ids.unsqueeze(-1))


class SegmentCounter(Transform):
    """An environment transform that writes each step's "segment_id", int64 [..., 1], at the root.

    It follows the rule of :func:`segment_ids`. Ids are labels, to compare for equality only:
    each episode counts up from a random 62-bit number, so that workers, and runs that resume,
    need no coordination to stay apart. The open segment's summed |reward| travels beside the id
    as "segment_reward", which leaves the transform itself without state.

    Args:
        threshold: 0 closes a segment at any non-zero reward. Dense rewards need more.
        boundary_keys: flags of the environment, such as a lost life, that also close a segment.

    Examples:
        >>> from torchrl.envs import GymEnv
        >>> env = GymEnv("CartPole-v1").append_transform(SegmentCounter(threshold=2.0))
        >>> ids = env.rollout(5)["segment_id"].flatten()
        >>> ids - ids[0]
        tensor([0, 0, 0, 1, 1])
    """

    def __init__(self, threshold: float = 0.0, boundary_keys: Sequence[NestedKey] = ()) -> None:
        super().__init__(in_keys=[], out_keys=["segment_id", "segment_reward"])
        check_range("threshold", threshold, 0)
        self.threshold = threshold
        self.boundary_keys = [boundary_keys] if isinstance(boundary_keys, str) else [*boundary_keys]

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        reward = read_per_row(next_tensordict, "reward", "one reward per environment")
        check_finite("reward", reward)
        carried = "the value from env.reset() or the last step"
        total = read_per_row(tensordict, "segment_reward", carried).double() + self._amount(reward)
        closes = (total > self.threshold) | _any_flag(
            next_tensordict, ["done", *self.boundary_keys]
        )
        ids = read_per_row(tensordict, "segment_id", carried) + closes
        next_tensordict.set("segment_id", ids.unsqueeze(-1))
        return next_tensordict.set("segment_reward", total.masked_fill(closes, 0).unsqueeze(-1))

    def _amount(self, reward: Tensor) -> Tensor:
        """What one step adds towards the threshold."""
        return reward.abs()

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        shape = (*tensordict_reset.shape, 1)
        ids = [_first_id() for _ in range(tensordict_reset.numel())]
        fresh = {
            "segment_id": torch.tensor(ids, device=tensordict_reset.device).view(shape),
            "segment_reward": torch.zeros(shape, device=tensordict_reset.device).double(),
        }
        reset = tensordict.get("_reset", None)
        for key, value in fresh.items():
            if reset is not None and key in tensordict:
                value = value.where(reset.reshape(shape), tensordict[key])
            tensordict_reset.set(key, value)
        return tensordict_reset

    def _reset_on_native_autoreset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        return self._reset(tensordict, tensordict_reset)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        raise RuntimeError(
            "SegmentCounter belongs on an environment. For collected data, use add_segment_ids."
        )

    def transform_observation_spec(self, spec: Composite) -> Composite:
        for key, dtype in (("segment_id", torch.int64), ("segment_reward", torch.float64)):
            spec[key] = Unbounded((*spec.shape, 1), dtype=dtype, device=spec.device)
        return spec

    def transform_state_spec(self, spec: Composite) -> Composite:
        # Batched environments send a worker only the keys that its input spec names.
        return self.transform_observation_spec(spec)


def _first_id() -> int:
    # From the operating system: workers often share a seed, or a forked generator.
    return secrets.randbits(62)


def _any_flag(data: TensorDictBase, keys: Sequence[NestedKey]) -> Tensor:
    flags = [read_per_row(data, key, "a flag that closes a segment").bool() for key in keys]
    return torch.stack(flags).any(0)


def _number_segments(reward: Tensor, done: Tensor, threshold: float) -> Tensor:
    check_range("threshold", threshold, 0)
    ends = done.bool().clone()
    ends[..., -1:] = True
    # Where one segment closes decides where the next one does, so this is no cumulative sum.
    ids, current, total = [], 0, 0.0
    for step_reward, end in zip(reward.flatten().tolist(), ends.flatten().tolist(), strict=True):
        ids.append(current)
        total += abs(step_reward)
        if end or total > threshold:
            current, total = current + 1, 0.0
    return torch.tensor(ids, dtype=torch.int64, device=reward.device).view(reward.shape)
