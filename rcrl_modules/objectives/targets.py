"""Moves a slow copy of a network towards the network."""

import torch
from torch import nn


@torch.no_grad()
def move_towards(target: nn.Module, source: nn.Module, fraction: float) -> None:
    """Buffers move too: batch norm's statistics belong to the weights that they were taken with."""
    slows, fasts = [], []
    for kind in (nn.Module.parameters, nn.Module.buffers):
        for slow, fast in zip(kind(target), kind(source), strict=True):
            if slow.is_floating_point():
                slows.append(slow)
                fasts.append(fast)
            else:
                slow.copy_(fast)
    if slows:
        torch._foreach_lerp_(slows, fasts, fraction)  # One launch on a GPU, not one a tensor.
