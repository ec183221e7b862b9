"""Input checks whose errors name the key or setting, and what was expected."""

import sys
import warnings
from collections.abc import Collection
from functools import cache

from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor


class SettingError(ValueError):
    """A setting that the user can correct. Recipes print it without a traceback."""


class DivergedError(RuntimeError):
    """A loss, a weight or an action is no longer finite."""


@cache
def warn(message: str) -> None:
    """Once in a process, in the form of a run's other warnings."""
    print(f"Warning: {message}", file=sys.stderr)


class Stopped(KeyboardInterrupt):
    """A run has written its checkpoint and stopped, at the request of a signal."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise SettingError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def check_range(name: str, value: float, low: float, high: float | None = None) -> None:
    """Requires a finite value from `low` to `high`, both included."""
    if not (low <= value < float("inf") and (high is None or value <= high)):
        expected = f"finite and at least {low}" if high is None else f"from {low} to {high}"
        raise SettingError(f"{name} must be {expected}; got {value}")


def check_module(name: str, module: object) -> None:
    if not (module is None or isinstance(module, TensorDictModuleBase)):
        raise TypeError(
            f"{name} must be a TensorDictModule, which names the keys that it reads and writes; "
            f"got a {type(module).__name__}"
        )


def read(data: TensorDictBase, key: NestedKey, expected: str) -> Tensor:
    value = data.get(key, None)
    if value is None:
        found = ", ".join(sorted(map(repr, data.keys())))
        raise KeyError(f"{key!r} is missing: expected {expected}. The data has: {found}")
    return value


def read_per_row(data: TensorDictBase, key: NestedKey, expected: str) -> Tensor:
    """One value per row, with or without TorchRL's trailing 1, in the shape of `data`."""
    value = read(data, key, expected)
    if value.shape not in (data.shape, (*data.shape, 1)):
        raise ValueError(
            f"{key!r} must hold one value per row, with shape {list(data.shape)} or "
            f"{[*data.shape, 1]}; got {list(value.shape)}"
        )
    return value.reshape(data.shape)


def read_vectors(data: TensorDictBase, key: NestedKey, width: int, expected: str) -> Tensor:
    """One vector per row, as [rows, width]."""
    value = read(data, key, expected)
    if value.shape != (*data.shape, width):
        raise ValueError(f"{key!r} must have shape {[*data.shape, width]}; got {list(value.shape)}")
    return value.reshape(-1, width)


def check_finite(name: NestedKey, value: Tensor) -> None:
    if not value.isfinite().all():
        raise ValueError(f"{name!r} must be finite; got {value[~value.isfinite()][0].item()}")


def check_ids(name: NestedKey, ids: Tensor) -> None:
    # A float cannot hold a 63-bit id, so a cast would merge different segments.
    if ids.is_floating_point():
        raise TypeError(f"{name!r} must hold integer ids (int64); got {ids.dtype}")


def check_trajectories(reward: Tensor, done: Tensor) -> None:
    if reward.ndim == 0 or reward.shape != done.shape:
        raise ValueError(
            f"'reward' and 'done' must have the same shape [..., T]; "
            f"got {list(reward.shape)} and {list(done.shape)}"
        )
    if reward.shape[-1] == 1 and reward.numel() > 1:
        warnings.warn(
            f"'reward' has shape {list(reward.shape)} and time is last, so every step stands "
            "alone. If the 1 is TorchRL's trailing dimension, squeeze it.",
            stacklevel=3,
        )
    check_finite("reward", reward)
