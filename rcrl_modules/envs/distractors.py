"""Things that move in what an agent sees, and have no bearing on its reward.

They act on the finished observation, so they suit any simulator. Each episode draws its own from
its seed, so evaluation meets only new ones, and a resume repeats them exactly.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from inspect import get_annotations
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from rcrl_modules.checks import SettingError, check_choice
from rcrl_modules.envs.simulator import Outcome, Simulator
from rcrl_modules.envs.spaces import WHOLE, Spaces, as_tensor
from rcrl_modules.seeds import derive_seed

Found = TypeVar("Found")


class Distractor(ABC):
    """By default its state drifts: Gaussians that keep a share of their value each step."""

    size: int
    kept: float
    strength = 1.0

    def __init__(self, strength: float | None) -> None:
        self.strength = self.strength if strength is None else strength

    def reset(self, seed: int) -> None:
        # RandomState, whose numbers NumPy promises never to change.
        self.chance = np.random.RandomState(derive_seed(seed, "distractor"))
        self.state = self.chance.randn(self.size)

    def advance(self) -> None:
        fresh = math.sqrt(1 - self.kept**2) * self.chance.randn(self.size)
        self.state = self.kept * self.state + fresh

    def factors(self) -> np.ndarray:
        """What a probe tries to read from features."""
        return self.state

    @abstractmethod
    def apply(self, frame: Tensor) -> Tensor:
        """On floats: an image [C, H, W] from 0 to 255, or for `Noise` a vector."""


class Noise(Distractor):
    """Joins its 64 numbers to the state, and mixes all by a rotation that never changes."""

    size, kept, strength = 64, 0.9, 0.5
    _rotation: Tensor | None = None

    def apply(self, frame: Tensor) -> Tensor:
        joined = torch.cat([frame, torch.from_numpy(self.strength * self.state).float()])
        if self._rotation is None:
            q, r = np.linalg.qr(np.random.RandomState(0).randn(len(joined), len(joined)))
            self._rotation = torch.from_numpy(q * np.sign(r.diagonal())).float()
        return self._rotation @ joined


class Colour(Distractor):
    """Each colour channel's contrast and brightness."""

    size, kept = 6, 0.95

    def apply(self, frame: Tensor) -> Tensor:
        gain, offset = _by_channel(self.strength * self.state.reshape(2, 3), frame)
        return (frame - 128) * (0.2 * gain).exp() + 128 + 20 * offset


class Camera(Distractor):
    """The view's roll, zoom and pan. The picture's edge repeats beyond it."""

    size, kept = 4, 0.95

    def apply(self, frame: Tensor) -> Tensor:
        roll, zoom, across, down = self.strength * self.state * (0.08, 0.06, 0.06, 0.06)
        cos, sin = math.exp(zoom) * math.cos(roll), math.exp(zoom) * math.sin(roll)
        aspect = frame.shape[1] / frame.shape[2]
        view = frame.new_tensor([[[cos, -sin * aspect, across], [sin / aspect, cos, down]]])
        grid = affine_grid(view, [1, *frame.shape], align_corners=False)
        return grid_sample(frame[None], grid, padding_mode="border", align_corners=False)[0]


class Balls(Distractor):
    """Translucent discs that bounce across the picture. Their area follows the strength."""

    count, radius, speed, opacity = 4, 0.08, 0.04, 0.5  # Lengths are shares of the picture.
    size = 2 * count

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self.state = self.chance.uniform(0, 1, (self.count, 2))
        angles = self.chance.uniform(0, 2 * math.pi, self.count)
        self._velocity = self.speed * np.stack([np.sin(angles), np.cos(angles)], 1)
        self._colours = self.chance.uniform(0, 255, (self.count, 3))

    def advance(self) -> None:
        self.state = self.state + self._velocity

    def factors(self) -> np.ndarray:
        """How near the balls are to each of 3x3 places, since they have no order."""
        return (-(self._distances(3, 3) / 0.2).square()).exp().sum(0).flatten().numpy()

    def apply(self, frame: Tensor) -> Tensor:
        radius, side = self.radius * math.sqrt(self.strength), max(frame.shape[1:])
        inside = (radius - self._distances(*frame.shape[1:])) * side  # In pixels, for a soft edge.
        covers = self.opacity * (inside + 0.5).clamp(0, min(1, radius * side))
        for cover, colour in zip(covers, _by_channel(self._colours, frame), strict=True):
            frame = frame.lerp(colour, cover)
        return frame

    def _distances(self, height: int, width: int) -> Tensor:
        """[balls, height, width], from each ball's centre, in shares of the longer side."""
        centres = torch.from_numpy(1 - np.abs(self.state % 2 - 1)).float()  # Folded at the walls.
        rows, columns = (
            (torch.arange(n) + 0.5 - n * centres[:, axis, None]) / max(height, width)
            for axis, n in enumerate((height, width))
        )
        return (rows[:, :, None].square() + columns[:, None].square()).sqrt()


DISTRACTORS: dict[str, type[Distractor]] = {
    "balls": Balls,
    "colour": Colour,
    "camera": Camera,
    "noise": Noise,
}


class Distracted(Simulator):
    def __init__(self, inner: Simulator, name: str, strength: float | None) -> None:
        self._inner, self._distractor = inner, DISTRACTORS[name](strength)
        for trait in get_annotations(Simulator):
            setattr(self, trait, getattr(inner, trait))
        spaces, self._is_noise = inner.spaces, name == "noise"
        if spaces.has_images == self._is_noise:
            needed = "a task without images" if self._is_noise else "images, as with obs=pixels"
            raise SettingError(f"distractor={name} needs {needed}; this task has {spaces}")
        if self._is_noise:
            width = Noise.size + sum(part.frame_shape[0] for part in spaces.parts.values())
            self.spaces = Spaces.of_frames([width], spaces.actions, spaces.frame_stack)

    def reset(self, seed: int) -> None:
        self._inner.reset(seed)
        self._distractor.reset(seed)

    def step(self, action: np.ndarray) -> Outcome:
        self._distractor.advance()
        return self._inner.step(action)

    def observe(self) -> dict[str, Tensor]:
        if self._is_noise:
            return {WHOLE: self._distractor.apply(self._vector())}
        return {k: self._paint(x) if x.ndim == 3 else x for k, x in self._inner.frames().items()}

    def factors(self) -> dict[str, np.ndarray]:
        own = {"state": self._vector().numpy()} if self._is_noise else {}
        return own | self._inner.factors() | {"distractor": self._distractor.factors()}

    def picture(self) -> np.ndarray | None:
        if (picture := self._inner.picture()) is None or self._is_noise:
            return picture
        return self._paint(as_tensor(picture).permute(2, 0, 1)).permute(1, 2, 0).numpy()

    def close(self) -> None:
        self._inner.close()

    def _vector(self) -> Tensor:
        return torch.cat([*self._inner.frames().values()])

    def _paint(self, image: Tensor) -> Tensor:
        return self._distractor.apply(image.float()).round().clamp(0, 255).byte()


def find_distracted(task: Any, find: Callable[[Any], Found]) -> tuple[Found, str | None]:
    """What `find` makes of the task without its distractor, and `balls` for walker-walk+balls."""
    base, _, name = task.rpartition("+") if isinstance(task, str) else ("", "", "")
    if base and name.lower() in DISTRACTORS:
        return find(base), name.lower()
    try:
        return find(task), None
    except SettingError:
        if base and name.isalpha():  # Not before, since a + may also join a task's own words.
            check_choice("the distractor after the +", name, DISTRACTORS)
        raise


def _by_channel(colours: np.ndarray, frame: Tensor) -> Tensor:
    """[N, 3] -> [N, C, 1, 1], for grey images and stacks too."""
    return torch.from_numpy(colours[:, np.arange(len(frame)) % 3, None, None]).float()
