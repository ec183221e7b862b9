"""The pairwise loss, forward plus backward: eager PyTorch, torch.compile and the kernels."""

import os
from pathlib import Path

import pytest
import torch

from rcrl_kernels import pairwise_contrastive_loss

HIDDEN = 256
# The least speed-up over torch.compile that we accept. At other sizes: not slower.
AT_LEAST = {"cpu": {128: 3, 512: 4}, "cuda": {512: 3, 4096: 3}}


def plain_loss(left, right, weight, bias, left_ids, right_ids):
    # Not the library's reference backend, which torch.compile makes 4x slower than this on a CPU.
    p = torch.sigmoid(torch.relu(left[:, None] + right[None]) @ weight + bias)
    same = (left_ids[:, None] == right_ids[None]).float()
    positive = (same * (1 - p) ** 2).sum(1) / same.sum(1).clamp(min=1)
    negative = ((1 - same) * p**2).sum(1) / (1 - same).sum(1).clamp(min=1)
    return (positive + negative) / 2


@pytest.mark.parametrize("method", ["eager", "torch.compile", "rcrl"])
@pytest.mark.parametrize("size", [32, 128, 512, 2048, 4096])
def test_loss(measure, device, size, method):
    needed = 3 * size * size * HIDDEN * 4  # Eager holds three [N, M, H] tensors at once.
    if method == "eager" and needed > 0.7 * memory(device):
        pytest.skip(f"needs {needed / 1e9:.0f} GB")

    torch.manual_seed(0)
    shapes = [(size, HIDDEN), (size, HIDDEN), (HIDDEN,), ()]
    left, right, weight, bias = (torch.randn(shape, device=device) for shape in shapes)
    leaves = [x.requires_grad_() for x in (left, right, weight * 4 / HIDDEN, bias)]
    ids = torch.randint(size // 4, (size,), device=device)
    upstream = torch.rand(size, device=device)

    loss = pairwise_contrastive_loss if method == "rcrl" else plain_loss
    if method == "torch.compile":
        torch.compiler.reset()
        loss = torch.compile(loss, fullgraph=True, dynamic=False)

    if size <= 128:
        torch.testing.assert_close(loss(*leaves, ids, ids), plain_loss(*leaves, ids, ids))
    measure(
        lambda: torch.autograd.grad(loss(*leaves, ids, ids), leaves, upstream),
        f"pairwise loss {size}",
        method,
        device=device,
        baseline=method == "torch.compile",
        at_least=AT_LEAST[device].get(size, 1) if method == "rcrl" else None,
        size=size,
    )


def memory(device):
    if device == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if container.exists() else "max"
    return installed if limit == "max" else min(installed, int(limit))
