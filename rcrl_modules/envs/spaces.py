"""What an environment observes and takes, and its translation to and from what an agent does.

An agent sees images as uint8 [C, H, W] and all else as float32 [D]: one tensor, or a TensorDict of
them. It acts in [-1, 1], or with an index from 0. These classes hold plain values, so that a
policy file can store them.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torch.nn.functional import interpolate, one_hot
from torchrl.data import Bounded, Categorical, Composite, TensorSpec, Unbounded

from rcrl_modules.checks import SettingError

Observation: TypeAlias = Tensor | TensorDictBase
WHOLE = ""  # The name of an observation's only part.


@dataclass(kw_only=True)
class Part:
    """One array of an observation."""

    shape: list[int]  # As the environment gives it.
    key: list[Any] = field(default_factory=list)  # The way to it through dicts and tuples.
    image: bool = False
    channels_last: bool = False
    scale: float = 1.0  # Takes an image's values to 0..255.
    size: list[int] | None = None  # An image's height and width, if it is resized.
    classes: list[int] = field(default_factory=list)  # Of each entry, if they are categories.
    first_classes: list[int] = field(default_factory=list)

    @property
    def name(self) -> str:
        return ".".join(map(str, self.key)) or "observation"

    @property
    def frame_shape(self) -> list[int]:
        if not self.image:
            return [sum(self.classes) or math.prod(self.shape)]
        sides = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return [math.prod(self.shape) // math.prod(sides), *(self.size or sides)]

    def pick(self, observation: Any) -> Tensor:
        return as_tensor(reduce(lambda value, key: value[key], self.key, observation))

    def convert(self, value: Tensor) -> Tensor:
        """[..., *shape] -> [..., *frame_shape], in new memory."""
        batch = value.shape[: value.ndim - len(self.shape)]
        if list(value.shape[len(batch) :]) != self.shape:
            raise SettingError(
                f"{self.name!r} must have shape {self.shape}, as its space says; "
                f"got {list(value.shape)}"
            )
        if self.image:
            return self._image(value, batch)
        value = value.reshape(*batch, -1)
        if not self.classes:
            return value.to(torch.float32, copy=True)
        entries = zip(value.long().unbind(-1), self.first_classes, self.classes, strict=True)
        return torch.cat([one_hot(x - first, n) for x, first, n in entries], -1).float()

    def _image(self, value: Tensor, batch: torch.Size) -> Tensor:
        value = value.movedim(-1, -3) if self.channels_last else value
        value = value.reshape(-1, self.frame_shape[0], *value.shape[-2:])
        if value.dtype != torch.uint8 or self.scale != 1 or self.size:
            value = value.float() * self.scale
            if not (value.min() > -0.5 and value.max() < 255.5):
                raise SettingError(
                    f"the image {self.name!r} must lie in [0, {255 / self.scale:g}], as its space "
                    f"says; got {value.min() / self.scale:g} to {value.max() / self.scale:g}"
                )
            value = (interpolate(value, self.size, mode="area") if self.size else value).round()
        value = value.to(torch.uint8, copy=True, memory_format=torch.contiguous_format)
        return value.view(*batch, *self.frame_shape)


@dataclass(kw_only=True)
class Actions:
    count: int  # Of choices, or of dimensions.
    discrete: bool
    first: int = 0  # The environment's number for the first choice.
    one_hot: bool = False
    shape: list[int] | None = None  # As the environment takes them. None: as the agent gives them.
    low: list[float] | None = None
    high: list[float] | None = None
    dtype: str | None = None

    @property
    def bounds(self) -> tuple[Any, ...]:
        return self.first, self.low, self.high

    @property
    def spec(self) -> TensorSpec:
        return Categorical(self.count) if self.discrete else Bounded(-1.0, 1.0, (self.count,))

    def convert(self, action: Tensor) -> Tensor:
        """From the agent's [...] or [..., count] to the environment's."""
        batch = action.shape if self.discrete else action.shape[:-1]
        if self.discrete:
            action = one_hot(action, self.count) if self.one_hot else action + self.first
        elif self.low is not None:
            low, high = action.new_tensor([self.low, self.high], dtype=torch.float64)
            action = low.lerp(high, (action.double() + 1) / 2)
        action = action if self.dtype is None else action.to(getattr(torch, self.dtype))
        return action if self.shape is None else action.reshape((*batch, *self.shape))


@dataclass
class Spaces:
    parts: dict[str, Part]
    actions: Actions
    frame_stack: int = 1

    @classmethod
    def of_frames(cls, frame_shape: list[int], actions: Actions, frame_stack: int) -> "Spaces":
        """For an environment that already gives what an agent sees."""
        part = Part(shape=frame_shape, image=len(frame_shape) == 3)
        return cls({WHOLE: part}, actions, frame_stack)

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> "Spaces":
        parts = {name: Part(**part) for name, part in values["parts"].items()}
        return cls(parts, Actions(**values["actions"]), values["frame_stack"])

    @property
    def shapes(self) -> dict[str, list[int]]:
        """Of each part's stack of frames."""
        frames = {name: part.frame_shape for name, part in self.parts.items()}
        return {name: [shape[0] * self.frame_stack, *shape[1:]] for name, shape in frames.items()}

    @property
    def spec(self) -> TensorSpec:
        specs = {
            name: Unbounded(shape, dtype=torch.uint8 if len(shape) == 3 else torch.float32)
            for name, shape in self.shapes.items()
        }
        return specs[WHOLE] if WHOLE in specs else Composite(specs)

    @property
    def has_images(self) -> bool:
        return any(part.image for part in self.parts.values())

    def suits(self, other: "Spaces") -> bool:
        """Whether one agent can play both."""
        ours, theirs = ((s.shapes, s.actions.spec, s.actions.bounds) for s in (self, other))
        return ours == theirs

    def __str__(self) -> str:
        parts = ", ".join(
            f"{'image' if len(shape) == 3 else 'vector'} {'x'.join(map(str, shape))}"
            + f" ({name})" * bool(name)
            for name, shape in self.shapes.items()
        )
        kind = "discrete" if self.actions.discrete else "continuous"
        return f"{parts}; {self.actions.count} {kind} action{'s' * (self.actions.count > 1)}"


def as_tensor(value: Any) -> Tensor:
    # A copy: renderers give read-only and flipped arrays, which torch refuses.
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))


def split_parts(observation: Observation) -> dict[str, Tensor]:
    return {WHOLE: observation} if isinstance(observation, Tensor) else dict(observation.items())


def join_parts(parts: Mapping[str, Tensor], batch_size: Any = ()) -> Observation:
    return parts[WHOLE] if WHOLE in parts else TensorDict(parts, batch_size=batch_size)


def on_images(function: Callable[[Tensor], Tensor], observation: Observation) -> Observation:
    if isinstance(observation, TensorDictBase):
        return observation.apply(lambda part: on_images(function, part))
    return function(observation) if observation.dtype == torch.uint8 else observation
