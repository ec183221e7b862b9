"""The front functions: check the inputs, settle the dtype and pick a backend."""

import torch
from torch import Tensor

from rcrl_kernels import _ops, _reference
from rcrl_kernels._backends import choose_backend


def pairwise_scores(
    left: Tensor, right: Tensor, weight: Tensor, bias: Tensor, *, backend: str = "auto"
) -> Tensor:
    """Score every row of `left` against every row of `right`.

    ``p[i, j] = sigmoid(sum_h weight[h] * relu(left[i, h] + right[j, h]) + bias)``

    Args:
        left: [N, H].
        right: [M, H].
        weight: [H].
        bias: [], a scalar tensor.
        backend: "auto", "triton", "cpu" or "reference". A named backend that cannot run raises.

    Returns:
        p, [N, M]: float64 if an input is, and otherwise float32, also under autocast.

    Example:
        >>> left, right = torch.tensor([[1.0, -3.0]]), torch.tensor([[1.0, 1.0], [-1.0, 0.0]])
        >>> pairwise_scores(left, right, torch.ones(2), torch.tensor(0.0))
        tensor([[0.8808, 0.5000]])
    """
    _check_features(left, right, weight, bias)
    features = _promote(left, right, weight, bias)
    backend = choose_backend(left.device.type, features[0].dtype, backend)
    if backend == "reference":
        return _reference.scores(*features)
    return _ops.pairwise(*features, None, None, backend)


def pairwise_contrastive_loss(
    left: Tensor,
    right: Tensor,
    weight: Tensor,
    bias: Tensor,
    left_ids: Tensor,
    right_ids: Tensor,
    *,
    backend: str = "auto",
) -> Tensor:
    """Class-balanced squared error of `pairwise_scores` against "same id", for each row.

    Row i gets half the mean of ``(1 - p)^2`` over the columns that have its id, plus half the
    mean of ``p^2`` over the other columns. A side with no columns adds 0.

    Args:
        left: [N, H].
        right: [M, H].
        weight: [H].
        bias: [], a scalar tensor.
        left_ids: [N], any int64 values.
        right_ids: [M], any int64 values.
        backend: "auto", "triton", "cpu" or "reference". A named backend that cannot run raises.

    Returns:
        The loss, [N]: float64 if an input is, and otherwise float32, also under autocast.

    Example:
        >>> x, ids = torch.zeros(2, 4), torch.tensor([7, 8])
        >>> pairwise_contrastive_loss(x, x, torch.ones(4), torch.tensor(0.0), ids, ids)
        tensor([0.2500, 0.2500])
    """
    _check_features(left, right, weight, bias)
    _check_ids("left_ids", left_ids, left)
    _check_ids("right_ids", right_ids, right)
    features = _promote(left, right, weight, bias)
    backend = choose_backend(left.device.type, features[0].dtype, backend)
    if backend == "reference":
        return _reference.loss(*features, left_ids, right_ids)
    return _ops.pairwise(*features, left_ids, right_ids, backend)


def _promote(
    left: Tensor, right: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    dtypes = (left.dtype, right.dtype, weight.dtype, bias.dtype)
    if dtypes == (torch.float32,) * 4:
        return left, right, weight, bias
    dtype = torch.float64 if torch.float64 in dtypes else torch.float32
    return left.to(dtype), right.to(dtype), weight.to(dtype), bias.to(dtype)


def _check_features(left: Tensor, right: Tensor, weight: Tensor, bias: Tensor) -> None:
    for name, x in (("left", left), ("right", right), ("weight", weight), ("bias", bias)):
        if not isinstance(x, Tensor) or not x.is_floating_point():
            raise TypeError(f"{name} must be a floating-point tensor, got {_describe(x)}")
        if x.device != left.device:
            raise ValueError(f"{name} must be on left's device, {left.device}, got {x.device}")
    if left.ndim != 2 or left.numel() == 0:
        raise ValueError(f"left must have shape [N, H] with N, H >= 1, got {list(left.shape)}")
    hidden = left.shape[1]
    if right.ndim != 2 or right.shape[1] != hidden or right.numel() == 0:
        raise ValueError(
            f"right must have shape [M, {hidden}] with M >= 1, got {list(right.shape)}"
        )
    if weight.shape != (hidden,):
        raise ValueError(f"weight must have shape [{hidden}], got {list(weight.shape)}")
    if bias.ndim != 0:
        raise ValueError(f"bias must have shape [], got {list(bias.shape)}")


def _check_ids(name: str, ids: Tensor, rows: Tensor) -> None:
    if not isinstance(ids, Tensor) or ids.dtype != torch.int64:
        raise TypeError(f"{name} must be an int64 tensor, got {_describe(ids)}")
    if ids.shape != rows.shape[:1]:
        raise ValueError(f"{name} must have shape [{rows.shape[0]}], got {list(ids.shape)}")
    if ids.device != rows.device:
        raise ValueError(f"{name} must be on left's device, {rows.device}, got {ids.device}")


def _describe(x: object) -> str:
    return str(x.dtype) if isinstance(x, Tensor) else type(x).__name__
