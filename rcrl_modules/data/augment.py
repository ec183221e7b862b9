"""Image augmentation: one random offset per image, shared by all of its channels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rcrl_kernels._pixels import is_eager_cpu_bytes
from rcrl_modules.checks import check_range

__all__ = ["center_crop", "random_crop", "random_shift"]


def random_crop(images: Tensor, size: int, *, generator: torch.Generator | None = None) -> Tensor:
    """Cuts [..., C, H, W] to [..., C, size, size], at any offset with equal chance.

    Any dtype works, and uint8 is the cheapest. `generator` is a CPU generator.
    """
    _check_images(images, size)
    return _random_window(images, (size, size), 0, generator)


def random_shift(
    images: Tensor, pixels: int = 4, *, generator: torch.Generator | None = None
) -> Tensor:
    """Moves [..., C, H, W] by up to `pixels` each way, repeating the edge (Kostrikov et al.)."""
    _check_images(images, 1)
    check_range("pixels", pixels, 0)
    return _random_window(images, images.shape[-2:], pixels, generator)


def center_crop(images: Tensor, size: int) -> Tensor:
    """Cuts [..., C, H, W] to [..., C, size, size]: what a policy trained on crops acts on."""
    _check_images(images, size)
    top, left = (images.shape[-2] - size) // 2, (images.shape[-1] - size) // 2
    return images[..., top : top + size, left : left + size]


def _random_window(
    images: Tensor, size: Sequence[int], overhang: int, generator: torch.Generator | None
) -> Tensor:
    """A window that may hang over each edge by `overhang` pixels, where the edge repeats."""
    *batch, channels, height, width = images.shape

    def coordinates(full: int, window: int) -> Tensor:
        start = torch.randint(
            -overhang, full - window + overhang + 1, (*batch, 1), generator=generator
        ).to(images.device, non_blocking=True)
        return (start + torch.arange(window, device=images.device)).clamp(0, full - 1)

    rows, columns = coordinates(height, size[0]), coordinates(width, size[1])
    if is_eager_cpu_bytes(images):
        from rcrl_kernels._windows import copy_windows  # It imports Numba.

        return copy_windows(images, rows, columns)
    positions = (rows[..., None] * width + columns[..., None, :]).flatten(-2)
    chosen = images.flatten(-2).gather(-1, positions[..., None, :].expand(*batch, channels, -1))
    return chosen.unflatten(-1, size)


def _brighten(images: Tensor, gains: Tensor) -> Tensor:
    """uint8 [..., C, H, W] times `gains` [..., 1, 1, 1], as uint8."""
    if is_eager_cpu_bytes(images):
        from rcrl_kernels._brightness import scaled_bytes  # It imports Numba.

        return scaled_bytes(images, gains)
    return (images * gains.to(images.device, non_blocking=True)).add_(0.5).clamp_max_(255).byte()


def _check_images(images: Tensor, size: int) -> None:
    if images.ndim < 3:
        raise ValueError(f"images must have shape [..., C, H, W]; got {list(images.shape)}")
    if _has_channels_last(*images.shape[-3:]):
        raise ValueError(
            f"images must have their channels first; got {list(images.shape)}, which looks like "
            "[..., H, W, C]. Use images.movedim(-1, -3)"
        )
    check_range("size", size, 1, min(images.shape[-2:]))


def _has_channels_last(first: int, second: int, last: int) -> bool:
    """A last axis too short for a width, or shorter than the sides of a square before it."""
    side = min(first, second)
    return side > max(last, 4) and (last <= 4 or 4 * last <= side or first == second)
