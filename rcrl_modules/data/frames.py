"""A ring for each environment, which stores each frame once and reads stacks of them."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rcrl_modules.envs.spaces import Observation, Spaces, join_parts


class FrameRings:
    """An environment's frames are numbered from 0, and a stack is named by its newest frame."""

    def __init__(self, slots: int, spaces: Spaces, num_envs: int, device: torch.device) -> None:
        self.slots, self.counts = slots, [0] * num_envs
        self._frames = {
            name: torch.empty(slots, num_envs, *part.frame_shape, dtype=_dtype(part), device=device)
            for name, part in spaces.parts.items()
        }
        self._offsets = torch.arange(1 - spaces.frame_stack, 1, device=device)

    @staticmethod
    def frame_bytes(spaces: Spaces) -> int:
        return sum(math.prod(p.frame_shape) * _dtype(p).itemsize for p in spaces.parts.values())

    def append(self, frame: Mapping[str, Tensor], env: int) -> None:
        for name, frames in self._frames.items():
            frames[self.counts[env] % self.slots, env].copy_(frame[name], non_blocking=True)
        self.counts[env] += 1

    def stacks(self, newest: Tensor, env: Tensor) -> Observation:
        """[...] frame numbers and environments -> [..., frame_stack * C, ...] for each part."""
        slots = (newest[..., None] + self._offsets) % self.slots
        rows = (slots * len(self.counts) + env[..., None]).flatten()
        # index_select copies whole frames, and is over ten times as fast as frames[rows].
        parts = {
            name: frames.flatten(0, 1)
            .index_select(0, rows)
            .view(*newest.shape, -1, *frames.shape[3:])
            for name, frames in self._frames.items()
        }
        return join_parts(parts, newest.shape)

    def grow(self, slots: int) -> None:
        for name, frames in self._frames.items():
            grown = frames.new_empty(slots, *frames.shape[1:])
            for env, count in enumerate(self.counts):
                numbers = torch.arange(max(0, count - self.slots), count, device=grown.device)
                for chunk in numbers.split(1024):  # No third copy of the whole ring.
                    grown[chunk % slots, env] = frames[chunk % self.slots, env]
            self._frames[name] = grown
        self.slots = slots

    def state_dict(self) -> dict[str, Any]:
        # Through NumPy, because torch.save writes the whole storage behind a slice.
        used = {
            name: torch.from_numpy(frames[: max(self.counts)].cpu().numpy())
            for name, frames in self._frames.items()
        }
        return {"frames": used, "slots": self.slots, "counts": [*self.counts]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, frames in self._frames.items():
            if state["slots"] != self.slots:
                self._frames[name] = frames = frames.new_empty(state["slots"], *frames.shape[1:])
            frames[: len(state["frames"][name])] = state["frames"][name]
        self.slots, self.counts = state["slots"], [*state["counts"]]


def _dtype(part: Any) -> torch.dtype:
    return torch.uint8 if part.image else torch.float32
