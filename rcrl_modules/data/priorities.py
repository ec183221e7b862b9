"""Proportional prioritized sampling (Schaul et al., 2016) in tensors, on the replay's device.

TorchRL's own sampler needs its C++ extension, accepts NaN and ignores `torch.manual_seed`.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchrl.data import Storage
from torchrl.data.replay_buffers import Sampler

from rcrl_modules.checks import check_finite

__all__: list[str] = []

BLOCK = 256


class ProportionalSampler(Sampler):
    """Draws row i with chance priority[i] ** alpha over the sum, one draw per equal stratum.

    Two levels stand in for a sum tree: a draw picks a block of rows by the blocks' sums, then a
    row within it. Sums are recomputed, never adjusted, so they do not drift.

    "priority_weight" is (priority ** alpha) ** -beta. The loss divides by the batch's largest.
    """

    def __init__(self, capacity: int, *, alpha: float, beta: float, device: torch.device) -> None:
        super().__init__()
        self.alpha, self.beta = alpha, beta
        blocks = -(-capacity // BLOCK)
        self._mass = torch.zeros(blocks, BLOCK, dtype=torch.float64, device=device)
        self._block_mass = self._mass.sum(1)
        self._largest = self._mass.new_ones(())

    def mass(self, rows: Tensor) -> Tensor:
        """Each row's priority ** alpha."""
        return self._mass.view(-1)[rows]

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict[str, Tensor]]:
        if len(storage) == 0:
            raise RuntimeError("cannot sample from an empty replay")
        like: dict[str, Any] = {"dtype": torch.float64, "device": self._mass.device}
        strata = (torch.arange(batch_size, **like) + torch.rand(batch_size, **like)) / batch_size
        ends = self._block_mass.cumsum(0)
        point = strata * ends[-1]
        block = torch.searchsorted(ends, point, right=True).clamp_max(len(ends) - 1)
        within = point - (ends[block] - self._block_mass[block])
        offset = (self._mass.index_select(0, block).cumsum(1) <= within[:, None]).sum(1)
        # Rounding can step one past the last row, so this needs no rejection loop.
        rows = (block * BLOCK + offset).clamp_max(len(storage) - 1)
        return rows, {"priority_weight": self.mass(rows).pow(-self.beta).float()}

    def extend(self, index: Tensor) -> None:
        """New rows get the largest priority so far."""
        if index.numel() == 1 and index.is_cpu:  # Plain numbers spare the gathers, and a copy.
            block, place = divmod(int(index), BLOCK)
            self._mass[block, place] = self._largest
            torch.sum(self._mass[block : block + 1], 1, out=self._block_mass[block : block + 1])
        else:
            self._set(index.to(self._mass.device, non_blocking=True), self._largest)

    def add(self, index: int) -> None:
        self.extend(torch.tensor([index]))

    def update_priority(
        self, index: Tensor, priority: Tensor, *, storage: Storage | None = None
    ) -> None:
        if priority.is_cpu:
            check_finite("priority", priority)
        # Raising on a GPU would wait for it, so there a bad value just leaves the old one.
        mass = priority.detach().double().clamp_min(1e-8).pow(self.alpha)
        mass = mass.where(priority.isfinite(), self.mass(index))
        self._largest = torch.maximum(self._largest, mass.max())
        self._set(index, mass)

    def _set(self, rows: Tensor, mass: Tensor) -> None:
        self._mass.view(-1)[rows] = mass
        blocks = rows // BLOCK
        if len(blocks) > len(self._mass):
            self._block_mass = self._mass.sum(1)
        else:
            self._block_mass[blocks] = self._mass.index_select(0, blocks).sum(1)

    def _empty(self) -> None:
        self._mass.zero_()
        self._block_mass.zero_()
        self._largest.fill_(1)

    def state_dict(self) -> dict[str, Any]:
        return {"mass": self._mass[self._block_mass > 0], "largest": self._largest.clone()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._empty()
        self._mass[: len(state_dict["mass"])] = state_dict["mass"]
        self._block_mass = self._mass.sum(1)
        self._largest.copy_(state_dict["largest"])

    def dumps(self, path: Path) -> None:
        path.mkdir(exist_ok=True)
        torch.save(self.state_dict(), path / "priorities.pt")

    def loads(self, path: Path) -> None:
        self.load_state_dict(torch.load(path / "priorities.pt", weights_only=True))
