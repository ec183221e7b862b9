"""The kernels as `torch.library` operators, and their gradient.

The forward operator gives the scores, or with ids the loss, and an [N, M] `slope`: the derivative
of that output by each logit. The backward operator needs nothing else of the forward pass.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

# Imported here, not with the CPU kernels, so that a fork before their first use is noticed.
from rcrl_kernels import _threads  # noqa: F401
from rcrl_kernels._backends import kernels

_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter, str, type(None)})


def _forward(
    left: Tensor,
    right: Tensor,
    weight: Tensor,
    bias: Tensor,
    left_ids: Tensor | None,
    right_ids: Tensor | None,
    backend: str,
) -> tuple[Tensor, Tensor]:
    if left_ids is not None and right_ids is not None:
        left_ids, right_ids = left_ids.contiguous(), right_ids.contiguous()
    return kernels(backend).forward(
        left.contiguous(), right.contiguous(), weight.contiguous(), bias, left_ids, right_ids
    )


def _backward(
    upstream: Tensor, slope: Tensor, left: Tensor, right: Tensor, weight: Tensor, backend: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return kernels(backend).backward(
        upstream, slope.contiguous(), left.contiguous(), right.contiguous(), weight.contiguous()
    )


forward_op = torch.library.custom_op("rcrl::pairwise_forward", _forward, mutates_args=())
backward_op = torch.library.custom_op("rcrl::pairwise_backward", _backward, mutates_args=())


@forward_op.register_fake
def _forward_shapes(
    left: Tensor, right: Tensor, weight: Tensor, bias: Tensor, left_ids: Tensor | None, *_: Any
) -> tuple[Tensor, Tensor]:
    n, m = left.shape[0], right.shape[0]
    return left.new_empty((n, m) if left_ids is None else (n,)), left.new_empty(n, m)


@backward_op.register_fake
def _backward_shapes(
    upstream: Tensor, slope: Tensor, left: Tensor, right: Tensor, weight: Tensor, backend: str
) -> tuple[Tensor, ...]:
    return tuple(left.new_empty(shape) for shape in (left.shape, right.shape, weight.shape, ()))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[:3])
    ctx.backend = inputs[-1]
    ctx.mark_non_differentiable(output[1])
    # Otherwise autograd would fill an [N, M] gradient for the slope with zeros.
    ctx.set_materialize_grads(False)


def _gradients(
    backward: Callable[..., tuple[Tensor, ...]], ctx: Any, upstream: Tensor | None
) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "create_graph=True needs backend='reference': kernels differentiate once"
        )
    if upstream is None:
        return (None,) * 7
    if unpack_dual(upstream).tangent is not None:
        raise RuntimeError("a forward-mode derivative of a gradient needs backend='reference'")
    return *backward(upstream, *ctx.saved_tensors, ctx.backend), None, None, None


forward_op.register_autograd(
    lambda ctx, upstream, _: _gradients(backward_op, ctx, upstream), setup_context=_save
)


class _Direct(torch.autograd.Function):
    """The same kernels without the dispatcher, which takes as long as they do at N = M = 32."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        out, slope = _forward(*arguments)
        ctx.save_for_backward(slope, *arguments[:3])
        ctx.backend = arguments[-1]
        return out

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _gradients(backward_op if _is_observed(upstream) else _backward, ctx, upstream[0])


def _is_observed(arguments: tuple[Any, ...]) -> bool:
    """Whether a compiler, a transform, a mode or a tensor subclass needs to see an operator."""
    return (
        torch.compiler.is_compiling()
        or is_in_torch_dispatch_mode()
        or torch._C._are_functorch_transforms_active()
        or not _PLAIN_TYPES.issuperset(map(type, arguments))
    )


def pairwise(*arguments: Any) -> Tensor:
    """Return the differentiable output of `forward_op` for the same arguments."""
    return forward_op(*arguments)[0] if _is_observed(arguments) else _Direct.apply(*arguments)
