"""Allocate for the CPU kernels and start them. Inputs are contiguous float32."""

import torch
from torch import Tensor

from rcrl_kernels import _threads
from rcrl_kernels._cpu import kernels
from rcrl_kernels._cpu.tiles import LANES
from rcrl_kernels._padding import pad_units, trim_units

# Below this N * M * H, waking the team costs more than it saves.
_MIN_THREADED_WORK = 2**20


def forward(
    left: Tensor,
    right: Tensor,
    weight: Tensor,
    bias: Tensor,
    left_ids: Tensor | None,
    right_ids: Tensor | None,
) -> tuple[Tensor, Tensor]:
    left, right, weight = pad_units(LANES, left, right, weight)
    (n, hidden), m = left.shape, right.shape[0]
    slope = left.new_empty(n, m)
    if left_ids is None or right_ids is None:
        out, ids = left.new_empty(n, m), (0, 0)
    else:
        out, ids = left.new_empty(n), (left_ids.data_ptr(), right_ids.data_ptr())
    addresses = map(Tensor.data_ptr, (left, right, weight, bias, slope, out))
    _threads.run(
        kernels.forward.address, _team_size(n * m * hidden), n, m, hidden, *addresses, *ids
    )
    return out, slope


def backward(
    upstream: Tensor, slope: Tensor, left: Tensor, right: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    upstream, unpadded = upstream.contiguous(), weight.shape[0]
    left, right, weight = pad_units(LANES, left, right, weight)
    (n, hidden), m = left.shape, right.shape[0]
    threads = _team_size(n * m * hidden)
    tasks = min(threads, hidden // LANES)
    grads = torch.empty_like(left), torch.empty_like(right), torch.empty_like(weight)
    bias_grad = left.new_empty(())
    slab_size = kernels.GROUP * (n + m) * 2 * LANES
    scratch = left.new_empty(tasks * (slab_size + kernels.BLOCK_ROWS * kernels.BLOCK_COLUMNS))
    tensors = (upstream, slope, left, right, weight, *grads, bias_grad, scratch)
    sizes = (n, m, hidden, tasks, upstream.numel() // n)
    _threads.run(kernels.backward.address, threads, *sizes, *map(Tensor.data_ptr, tensors))
    return *trim_units(unpadded, *grads), bias_grad


def _team_size(work: int) -> int:
    # All or one: libgomp ends the threads that a smaller team leaves out.
    return _threads.available_threads() if work >= _MIN_THREADED_WORK else 1
