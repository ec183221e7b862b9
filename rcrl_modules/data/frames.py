"""A ring that stores each frame once and reads stacks of consecutive frames."""

from typing import Any

import torch
from torch import Tensor


class FrameRing:
    """Frames are numbered from 0 as they arrive, and a stack is named by its newest frame."""

    def __init__(self, slots: int, frame: Tensor, frame_stack: int, device: torch.device) -> None:
        self._frames = torch.empty(slots, *frame.shape, dtype=frame.dtype, device=device)
        self._offsets = torch.arange(1 - frame_stack, 1, device=device)
        self.count = 0

    @property
    def slots(self) -> int:
        return len(self._frames)

    def append(self, frame: Tensor) -> None:
        self._frames[self.count % self.slots].copy_(frame, non_blocking=True)
        self.count += 1

    def stacks(self, newest: Tensor) -> Tensor:
        """[B] frame numbers -> [B, frame_stack * C, ...]."""
        slots = (newest[:, None] + self._offsets) % self.slots
        # index_select copies whole frames, and is over ten times as fast as frames[slots].
        frames = self._frames.index_select(0, slots.flatten())
        return frames.view(len(newest), -1, *frames.shape[2:])

    def grow(self, slots: int) -> None:
        numbers = torch.arange(max(0, self.count - self.slots), self.count)
        grown = self._frames.new_empty(slots, *self._frames.shape[1:])
        for chunk in numbers.to(grown.device).split(1024):  # No third copy of the whole ring.
            grown[chunk % slots] = self._frames[chunk % self.slots]
        self._frames = grown

    def state_dict(self) -> dict[str, Any]:
        # Through NumPy, because torch.save writes the whole storage behind a slice.
        used = torch.from_numpy(self._frames[: self.count].cpu().numpy())
        return {"frames": used, "slots": self.slots, "count": self.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["slots"] != self.slots:
            self._frames = self._frames.new_empty(state["slots"], *self._frames.shape[1:])
        self._frames[: len(state["frames"])] = state["frames"]
        self.count = state["count"]
