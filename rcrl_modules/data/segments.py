"""Cuts trajectories into segments of similar return, while collecting or afterwards."""

import math
import secrets
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from torch import Tensor
from torchrl.data import Composite, Unbounded
from torchrl.envs import Transform

from rcrl_modules.checks import check_finite, check_range, check_trajectories, read, read_per_row
from rcrl_modules.data.time_axis import check_time_dim, time_last

__all__ = ["SegmentCounter", "add_segment_ids", "segment_ids"]

FLAG = "a flag that closes a segment"


def segment_ids(
    reward: Tensor, done: Tensor, *, threshold: float = 0.0, time_dim: int = -1
) -> Tensor:
    """Numbers the segments of trajectories, from 0.

    A segment closes at the step where its summed |reward| exceeds `threshold`, or where `done`
    is set. That step belongs to the segment it closes. Trajectories never share an id, but two
    calls do: to fill a buffer batch by batch, add the number of steps written so far to the ids,
    or use :func:`add_segment_ids`.

    Args:
        reward: [..., T], or with time at `time_dim`.
        done: in the shape of `reward`.
        time_dim: 0 for a time-first rollout, [T, envs].

    Returns:
        int64, in the shape of `reward`.

    Examples:
        >>> segment_ids(torch.tensor([0.0, 1.0, 0.0, 0.0]), torch.tensor([0, 0, 1, 0]).bool())
        tensor([0, 0, 1, 2])
    """
    reward, done = time_last(reward, done, time_dim)
    check_trajectories(reward, done)
    return _number_segments(reward, done, threshold).movedim(-1, time_dim).contiguous()


def add_segment_ids(
    data: TensorDictBase,
    *,
    threshold: float = 0.0,
    boundary_keys: Sequence[NestedKey] = (),
    time_dim: int | None = None,
) -> TensorDictBase:
    """Adds "segment_id" to steps that were collected without :class:`SegmentCounter`.

    Ids are not shared with any other call, so a segment also ends where `data` ends.

    Args:
        data: steps in time order, with "reward" and "done" under "next". After TorchRL's
            `MultiStep`, each step's own reward is read from "original_reward".
        boundary_keys: flags under "next" that also close a segment.
        time_dim: the batch dimension of time. By default the one named "time", or else the last.

    Returns:
        A shallow copy of `data` with "segment_id", int64 [*data.shape, 1].
    """
    if data.ndim == 0:
        raise ValueError("the data must have batch size [..., T]; got []")
    if time_dim is None:
        time_dim = data.names.index("time") if "time" in data.names else -1
    check_time_dim(time_dim, data.shape)
    if data.shape[time_dim] == 1 and data.numel() > 1:
        warnings.warn(
            f"the data has batch size {list(data.shape)} and time_dim is {time_dim}, so every step "
            "stands alone. Pass longer stretches, or put SegmentCounter on the environment.",
            stacklevel=2,
        )
    flags = ["done", *_listed(boundary_keys)]
    reward_key = _own_reward_key(data, flags)
    reward = read_per_row(data, reward_key, "one reward per step")
    check_finite(reward_key, reward)
    done = _any_flag(data, [unravel_key(("next", key)) for key in flags])
    reward, done = time_last(reward, done, time_dim)
    if ("collector", "traj_ids") in data.keys(include_nested=True):
        trajectory = read_per_row(data, ("collector", "traj_ids"), "trajectory ids")
        _close_trajectories(done, trajectory.movedim(time_dim, -1))
    ids = _number_segments(reward, done, threshold).movedim(-1, time_dim) + _first_id()
    return data.copy().set("segment_id", ids.contiguous().unsqueeze(-1))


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
        self.boundary_keys = _listed(boundary_keys)

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        reward = read_per_row(next_tensordict, "reward", "one reward per environment")
        carried = "the value from env.reset() or the last step"
        if reward.ndim == 0 and reward.is_cpu and math.isfinite(number := reward.item()):
            # One environment: Python's numbers are several times as fast as tensors of one.
            amount = read(tensordict, "segment_reward", carried).item() + self._amount(number)
            flags = [
                read(next_tensordict, key, FLAG).item() for key in ("done", *self.boundary_keys)
            ]
            ends = amount > self.threshold or any(flags)
            next_tensordict.set(
                "segment_id", read(tensordict, "segment_id", carried).view(1) + ends
            )
            left = torch.full((1,), 0 if ends else amount, dtype=torch.float64)
            return next_tensordict.set("segment_reward", left)
        check_finite("reward", reward)
        total = read_per_row(tensordict, "segment_reward", carried).double() + self._amount(reward)
        closes = (total > self.threshold) | _any_flag(
            next_tensordict, ["done", *self.boundary_keys]
        )
        ids = read_per_row(tensordict, "segment_id", carried) + closes
        next_tensordict.set("segment_id", ids.unsqueeze(-1))
        return next_tensordict.set("segment_reward", total.masked_fill(closes, 0).unsqueeze(-1))

    def _amount(self, reward: Any) -> Any:
        """What one step adds towards the threshold."""
        return abs(reward)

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


def _listed(keys: Sequence[NestedKey]) -> list[NestedKey]:
    return [keys] if isinstance(keys, str) else [*keys]


def _own_reward_key(data: TensorDictBase, flags: Sequence[NestedKey]) -> NestedKey:
    """`MultiStep` sums n rewards into each step, so one reward would close n segments."""
    steps = data.get("steps_to_next_obs", None)
    if steps is None or not (steps > 1).any():
        return ("next", "reward")
    remedy = "Add the ids before MultiStep, or put SegmentCounter on the environment"
    if "original_reward" not in data.get("next", ()):
        raise ValueError(
            "the rewards are sums over several steps ('steps_to_next_obs'), and MultiStep's "
            f"('next', 'original_reward') is missing. {remedy}"
        )
    if moved := [key for key in flags if key not in ("done", "terminated", "truncated")]:
        raise ValueError(f"MultiStep has moved the flag {moved[0]!r} to other steps. {remedy}")
    return ("next", "original_reward")


def _close_trajectories(done: Tensor, trajectory: Tensor) -> None:
    """A flattened batch of several environments changes trajectory without a done flag."""
    changes = trajectory[..., :-1] != trajectory[..., 1:]
    if changes.numel() and changes.all():
        unfinished = trajectory[~done]
        if len(unfinished.unique()) < len(unfinished):
            raise ValueError(
                "('collector', 'traj_ids') changes at every step, so neighbours are different "
                "environments. Pass the batch unflattened, and name its time dimension in time_dim"
            )
    done[..., :-1] |= changes


def _any_flag(data: TensorDictBase, keys: Sequence[NestedKey]) -> Tensor:
    flags = [read_per_row(data, key, FLAG).bool() for key in keys]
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
