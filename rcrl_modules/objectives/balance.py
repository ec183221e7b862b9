"""Measures and sets each auxiliary gradient's size beside the RL gradient's, in one backward."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

# A saturated discriminator has almost no gradient, and scaling that up without limit feeds the
# encoder noise. Under SAC, RCRL's share can be 0.05%, so the limit has to be this high.
MAX_SCALE = 1e4


def fork_features(
    views: Sequence[Tensor],
    others: Sequence[Tensor],
    weights: Sequence[float],
    ratios: Sequence[float | None],
    shares: Tensor,
) -> list[Sequence[Tensor]]:
    """Gives the RL loss, then each auxiliary loss, its own copy of `views` and `others`.

    Where the copies' gradients meet again, each auxiliary one is scaled to `ratio * weight`
    times the RL gradient's norm (None leaves it as it is), and the proportion that results is
    written to `shares`. Norms are taken over all views together.

    Args:
        views: the features of the anchors, the positives and so on.
        others: their gradients are scaled like the views', and count in no norm.
        weights: one per auxiliary loss, by which the caller has multiplied that loss.
        ratios: one per auxiliary loss.
        shares: [len(weights)].
    """
    copies = _Fork.apply(tuple(weights), tuple(ratios), len(views), shares, *views, *others)
    return _split(copies, len(views) + len(others))


def reaches(losses: Sequence[Tensor], tensor: Tensor) -> bool:
    """Whether any of `losses` has a gradient at `tensor`. It reads the graph, and no value."""
    goal = get_gradient_edge(tensor)
    pending: list[Any] = [get_gradient_edge(loss)[:2] for loss in losses if loss.requires_grad]
    seen = set()
    while pending:
        node, output = pending.pop()
        if node is goal.node and output == goal.output_nr:
            return True
        if node is not None and node not in seen:
            seen.add(node)
            pending += node.next_functions
    return False


class _Fork(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        weights: tuple[float, ...],
        ratios: tuple[float | None, ...],
        views: int,
        shares: Tensor,
        *tensors: Tensor,
    ) -> tuple[Tensor, ...]:
        ctx.weights, ctx.ratios, ctx.views, ctx.shares = weights, ratios, views, shares
        return tuple(tensor.clone() for _ in range(1 + len(weights)) for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        total, *auxiliary = _split(gradients, len(gradients) // (1 + len(ctx.weights)))
        rl_norm = _norm(total[: ctx.views])
        shares = []
        for weight, ratio, gradient in zip(ctx.weights, ctx.ratios, auxiliary, strict=True):
            norm = _norm(gradient[: ctx.views])
            scale = torch.ones_like(norm)
            if ratio is not None:
                scale = (ratio * weight * rl_norm / norm.clamp_min(1e-30)).clamp_max(MAX_SCALE)
            total = [sum_ + scale * part for sum_, part in zip(total, gradient, strict=True)]
            shares.append(scale * norm / rl_norm.clamp_min(1e-30))
        ctx.shares.copy_(torch.stack(shares).detach())
        return None, None, None, None, *total


def _split(tensors: Sequence[Tensor], size: int) -> list[Sequence[Tensor]]:
    return [tensors[start : start + size] for start in range(0, len(tensors), size)]


def _norm(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack([tensor.float().norm() for tensor in tensors]).norm()
