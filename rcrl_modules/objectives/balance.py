"""Measures and sets each auxiliary gradient's size beside the RL gradient's, in one backward."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

__all__: list[str] = []

# A saturated discriminator has almost no gradient, and scaling that up without limit feeds the
# encoder noise. Under SAC, RCRL's share can be 0.05%, so the limit has to be this high.
MAX_SCALE = 1e4


def fork_features(
    views: Sequence[Tensor], weights: Sequence[float], ratio: float | None, shares: Tensor
) -> list[Sequence[Tensor]]:
    """Gives the RL loss, then each auxiliary loss, its own copy of `views`.

    Where the copies' gradients meet again, each auxiliary one is scaled to `ratio * weight`
    times the RL gradient's norm (None leaves it as it is), and the proportion that results is
    written to `shares`. Norms are taken over all views together.

    Args:
        views: the features of the anchors, the positives and so on.
        weights: one per auxiliary loss, by which the caller has multiplied that loss.
        shares: [len(weights)].
    """
    copies = _Fork.apply(tuple(weights), ratio, shares, *views)
    return _split(copies, len(views))


class _Fork(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weights: tuple[float, ...], ratio: float | None, shares: Tensor, *views: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.weights, ctx.ratio, ctx.shares, ctx.views = weights, ratio, shares, len(views)
        return tuple(view.clone() for _ in range(1 + len(weights)) for view in views)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        total, *auxiliary = _split(gradients, ctx.views)
        rl_norm = _norm(total)
        shares = []
        for weight, gradient in zip(ctx.weights, auxiliary, strict=True):
            norm = _norm(gradient)
            scale = torch.ones_like(norm)
            if ctx.ratio is not None:
                scale = (ctx.ratio * weight * rl_norm / norm.clamp_min(1e-30)).clamp_max(MAX_SCALE)
            total = [sum_ + scale * part for sum_, part in zip(total, gradient, strict=True)]
            shares.append(scale * norm / rl_norm.clamp_min(1e-30))
        ctx.shares.copy_(torch.stack(shares).detach())
        return None, None, None, *total


def _split(tensors: Sequence[Tensor], size: int) -> list[Sequence[Tensor]]:
    return [tensors[start : start + size] for start in range(0, len(tensors), size)]


def _norm(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack([tensor.float().norm() for tensor in tensors]).norm()
