"""Positives for loops that keep their steps in plain tensors."""

import torch
from torch import Tensor

from rcrl_modules.checks import check_ids

__all__ = ["draw_positives"]


def draw_positives(
    ids: Tensor, anchors: Tensor | None = None, *, generator: torch.Generator | None = None
) -> Tensor:
    """For each anchor, a row drawn uniformly from its segment, the anchor included.

    Rows are positions in `ids.flatten()`, so flatten the other tensors alike. Each call sorts
    `ids`: with a large buffer, draw for many batches at once.

    Args:
        ids: integer, any shape. Pass only the filled part of a buffer.
        anchors: integer rows, any shape. By default every row, in order.
        generator: by default the global one.

    Returns:
        int64 rows in the shape of `anchors`, or [ids.numel()], on the device of `ids`.

    Examples:
        >>> ids, anchors = torch.tensor([5, 5, 9, 5]), torch.tensor([0, 2])
        >>> ids[draw_positives(ids, anchors)]
        tensor([5, 9])
    """
    check_ids("ids", ids)
    if anchors is not None and anchors.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"'anchors' must hold row numbers (int64); got {anchors.dtype}")
    ids = ids.flatten().long().contiguous()
    wanted = ids if anchors is None else ids[anchors.to(ids.device)].contiguous()
    ordered, rows = ids.sort(stable=True)
    start = torch.searchsorted(ordered, wanted)
    length = torch.searchsorted(ordered, wanted, right=True) - start
    device = ids.device if generator is None else generator.device
    noise = torch.randint(2**62, wanted.shape, generator=generator, device=device)
    return rows[start + noise.to(ids.device) % length]
