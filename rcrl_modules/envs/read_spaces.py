"""Reads the spaces of Gymnasium and the specs of TorchRL, and refuses by name what cannot train."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torchrl import data as specs

from rcrl_modules.checks import SettingError
from rcrl_modules.envs.spaces import Actions, Part

# What TorchRL's transforms add for their own use. A policy must not learn from these by accident.
BOOKKEEPING = {"step_count", "is_init", "episode_reward", "segment_id", "segment_reward"}
SMALLEST_GREY_IMAGE = 8  # A smaller matrix is taken for a table.
Leaf = tuple[list[Any], Any]  # A key and its space.


def leaves(space: Any, key: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    """The arrays of a space or spec that may hold dicts and tuples."""
    if isinstance(space, specs.Composite):
        children = {name: child for name, child in space.items() if name not in BOOKKEEPING}
    elif _kind(space) in ("Dict", "Tuple"):
        is_dict = _kind(space) == "Dict"
        children = dict(space.spaces if is_dict else enumerate(space.spaces))
    else:
        yield [*key], space
        return
    for name, child in children.items():
        yield from leaves(child, (*key, name))


def read_parts(
    arrays: Iterable[Leaf], wanted: list[str] | None, channels: str | None
) -> dict[str, Part]:
    """By dotted name. `wanted` may name whole branches, and None is all."""
    found = {".".join(map(str, key)): (key, leaf) for key, leaf in arrays}

    def under(name: str) -> list[str]:
        return [key for key in found if f"{key}.".startswith(f"{name}.")]

    if not found or (missing := [name for name in wanted or () if not under(name)]):
        problem = f"no part {missing[0]!r}, only {[*found]}" if found else "no parts"
        raise SettingError(f"the observation has {problem}")
    names = [*found] if wanted is None else [key for name in wanted for key in under(name)]
    return {name: read_part(*found[name], channels) for name in names}


def read_part(key: list[Any], space: Any, channels: str | None) -> Part:
    kind, part = _kind(space), Part(key=key, shape=[*(getattr(space, "shape", None) or ())])
    if kind in ("Box", "Bounded", "Unbounded"):
        _read_image(part, space, channels)
    elif kind in ("Discrete", "MultiDiscrete", "Categorical", "MultiCategorical"):
        counts = space.nvec if kind.startswith("Multi") else space.n
        part.classes = _each(counts, part.shape, int)
        part.first_classes = _each(getattr(space, "start", 0), part.shape, int)
    elif kind not in ("MultiBinary", "Binary", "OneHot", "MultiOneHot"):
        or_else = ", or leave it out with env.observation_keys" if key else ""
        raise SettingError(
            f"{part.name!r} is a {kind} space, which is not supported. Wrap the environment so "
            f"that it gives arrays of one shape{or_else}"
        )
    if min(part.shape, default=1) < 1:
        raise SettingError(f"{part.name!r} must have one fixed shape; got {part.shape}")
    return part


def read_actions(space: Any, limit: float) -> Actions:
    """`limit` stands in for an infinite bound."""
    kind, shape = _kind(space), [*(getattr(space, "shape", None) or ())]
    dtype = str(getattr(space, "dtype", "")).removeprefix("torch.")
    if kind in ("Discrete", "Categorical") and math.prod(shape) == 1:
        first = int(getattr(space, "start", 0))
        return Actions(count=int(space.n), discrete=True, first=first, shape=shape, dtype=dtype)
    if kind == "OneHot" and len(shape) == 1:
        return Actions(count=shape[0], discrete=True, one_hot=True, shape=shape, dtype=dtype)
    if kind not in ("Box", "Bounded", "Unbounded") or "float" not in dtype:
        of = f" of {dtype}" if kind in ("Box", "Bounded", "Unbounded") else ""
        raise SettingError(
            f"a {kind} action space{of} is not supported. Actions must be a Box of floats, or "
            "Discrete: wrap the environment so that they are"
        )
    low, high = _bounds(space)
    ends = np.where(np.isfinite(low), low, np.minimum(-limit, high - limit))
    high = np.where(np.isfinite(high), high, np.maximum(limit, low + limit))
    return Actions(
        count=math.prod(shape),
        discrete=False,
        shape=shape,
        low=_each(ends, shape, float),
        high=_each(high, shape, float),
        dtype=dtype,
    )


def is_unbounded(space: Any) -> bool:
    is_box = _kind(space) in ("Box", "Bounded", "Unbounded")
    return is_box and not np.isfinite(_bounds(space)).all()


def _read_image(part: Part, space: Any, channels: str | None) -> None:
    """An image is [H, W], or [C, H, W] in either order, or a stack of those, in a known range."""
    shape, (low, high) = part.shape, _bounds(space)
    is_bytes = str(space.dtype).endswith("uint8")
    top = min(high.max(initial=0), 255) if is_bytes else high.max(initial=0)
    if not (top > 0 and (is_bytes or ((low == 0).all() and top in (1, 255)))):
        return
    if len(shape) not in (3, 4) and not (len(shape) == 2 and min(shape) >= SMALLEST_GREY_IMAGE):
        return
    part.image, part.scale = True, float(255 // top)
    if len(shape) == 2:
        return
    if channels is None and shape[-3] == shape[-1] and max(shape[-3:]) > 1:
        raise SettingError(
            f"the channels of {part.name!r}, with shape {shape}, could be first or last. "
            "Set env.channels=first or env.channels=last"
        )
    part.channels_last = shape[-1] < shape[-3] if channels is None else channels == "last"


def _kind(space: Any) -> str:
    """The library's own name for the class, of which a user's may be a subclass."""
    libraries = ("gymnasium.", "torchrl.")
    names = (c.__name__ for c in type(space).__mro__ if c.__module__.startswith(libraries))
    name = next(names, "Space")
    name = type(space).__name__ if name == "Space" else name
    # TorchRL makes subclasses by dtype.
    is_box = name.startswith(("Bounded", "Unbounded"))
    return name.removesuffix("Continuous").removesuffix("Discrete") if is_box else name


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    if _kind(space) == "Unbounded":
        return np.array(-np.inf), np.array(np.inf)
    low, high = (
        np.asarray(bound.cpu() if hasattr(bound, "cpu") else bound, np.float64)
        for bound in (space.low, space.high)
    )
    # The largest float32 is a common way to write infinity.
    return np.where(low < -1e30, -np.inf, low), np.where(high > 1e30, np.inf, high)


def _each(values: Any, shape: list[int], kind: type) -> list[Any]:
    return [kind(value) for value in np.broadcast_to(np.asarray(values), shape).flat]
