"""Rearranges uint8 images and casts them to float32, in one pass."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

# Any function that only moves or drops the pixels of [B, ...], each image alike.
Arrangement = Callable[[Tensor], Tensor]


def is_eager_cpu_bytes(images: Tensor) -> bool:
    """Whether a Numba loop can read them. `torch.compile` cannot trace one."""
    return not torch.compiler.is_compiling() and images.is_cpu and images.dtype == torch.uint8


def arranged_floats(images: Tensor, arrange: Arrangement) -> Tensor:
    """Equals `arrange(images).float().contiguous()`.

    PyTorch's strided copy of bytes took a fifth of an ERainbow update on the CPU. The compiled
    loop is 2 to 4 times as fast.
    """
    if not is_eager_cpu_bytes(images):
        return arrange(images).contiguous().float()
    order, shape = _order(arrange, images.shape[1:])
    out = torch.empty(len(images), len(order))
    _compiled_take()(images.flatten(1).contiguous().numpy(), order, out.numpy())
    return out.view(len(images), *shape)


def suits_patch_product(images: Tensor, out_channels: int) -> bool:
    """Whether `PatchProduct` can take this first layer. It is here so as not to import Numba."""
    if not is_eager_cpu_bytes(images):
        return False
    is_plain = torch.get_num_threads() == 1 and not torch.is_autocast_enabled("cpu")
    return is_plain and out_channels in (16, 32)


def channels_last_floats(images: Tensor) -> Tensor:
    """[B, C, H, W], laid out as convolutions like it: they run 1.2 to 2 times as fast on a CPU."""
    fills_a_word = images.is_cpu and images.dtype == torch.uint8 and images.shape[1] == 4
    # An exported graph must load without this package, so it gets no operator of ours.
    if fills_a_word and not torch.compiler.is_exporting():
        move = _interleave_op if torch.compiler.is_compiling() else _interleave
        return move(images).to(torch.get_default_dtype()).permute(0, 3, 1, 2)
    return arranged_floats(images, _channels_last).permute(0, 3, 1, 2)


def _interleave(images: Tensor) -> Tensor:
    from rcrl_kernels._interleave import interleaved  # It imports Numba.

    return interleaved(images)


# `torch.compile`'s own loop for this takes a tenth of SPR's step.
_interleave_op = torch.library.custom_op("rcrl::interleave", _interleave, mutates_args=())
_interleave_op.register_fake(lambda images: images.new_empty(_channels_last(images).shape))


def _channels_last(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1)


@cache
def _order(arrange: Arrangement, shape: torch.Size) -> tuple[np.ndarray, torch.Size]:
    positions = arrange(torch.arange(shape.numel()).view(1, *shape))[0]
    return positions.flatten().numpy().astype(np.uint32), positions.shape


@cache
def _compiled_take() -> Callable[[np.ndarray, np.ndarray, np.ndarray], None]:
    from rcrl_kernels._jit import jit  # Numba is slow to import.

    return jit(_take)


def _take(images: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(images)):
        image, floats = images[row], out[row]
        for position in range(len(order)):
            floats[position] = image[order[position]]
