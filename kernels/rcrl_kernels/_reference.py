"""The plain formulas. They build an [N, M, H] tensor, which the kernels exist to avoid."""

import torch
from torch import Tensor


def logits(left: Tensor, right: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    # A product and a sum, since autocast and TF32 would lower the precision of a matmul.
    return (torch.relu(left[:, None] + right[None]) * weight).sum(-1) + bias


def scores(left: Tensor, right: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.sigmoid(logits(left, right, weight, bias))


def loss(
    left: Tensor, right: Tensor, weight: Tensor, bias: Tensor, left_ids: Tensor, right_ids: Tensor
) -> Tensor:
    logit = logits(left, right, weight, bias)
    same = left_ids[:, None] == right_ids[None]
    # sigmoid(-logit) is 1 - p without the cancellation.
    error = torch.sigmoid(torch.where(same, -logit, logit))
    positives = same.sum(1, keepdim=True)
    columns_on_side = torch.where(same, positives, right.shape[0] - positives)
    return 0.5 * (error.square() / columns_on_side).sum(1)
