"""Linear layers whose large float32 products go to oneDNN on AMD processors with AVX-512.

PyTorch gives them to MKL, which takes about twice as long there.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

LARGE = 3_000_000  # Multiply-adds. Below it, the call costs more than it saves.


@torch.fx.wrap
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if _suits_onednn(x, weight, bias):
        return _Product.apply(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


def stacked_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`linear` for each entry along the first axis of all three."""
    if _suits_onednn(x, weight, bias):
        return torch.stack([_Product.apply(*each) for each in zip(x, weight, bias, strict=True)])
    return torch.baddbmm(bias.unsqueeze(1), x, weight.mT)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return nn.functional.linear(input, self.weight, self.bias)
        return linear(input, self.weight, self.bias)


def _suits_onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return (
        not torch.compiler.is_compiling()
        and _is_faster()
        and not torch.jit.is_tracing()
        and x.is_cpu
        and x.ndim == weight.ndim >= 2
        and x.shape[-2] * x.shape[-1] * weight.shape[-2] >= LARGE
        and x.dtype == weight.dtype == torch.float32
        and (bias is None or bias.shape == weight.shape[:-1])
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


@cache
def _is_faster() -> bool:
    found = torch.cpu.get_capabilities()  # Only AMD has SSE4a.
    return bool(torch.backends.mkldnn.is_available() and found.get("sse4a") and found["avx512_f"])


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        # It reads a transposed weight in place, and no other strides.
        weight = weight if weight.T.is_contiguous() else weight.contiguous()
        bias = None if bias is None else bias.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (slope,), wanted = ctx.saved_tensors, upstream, ctx.needs_input_grad
        return (
            linear(slope, weight.T) if wanted[0] else None,
            linear(slope.T, x.T) if wanted[1] else None,
            slope.sum(0) if wanted[2] else None,
        )
