"""Image augmentation: one random offset per image, shared by all of its channels."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from rcrl_modules.checks import check_range

__all__ = ["center_crop", "random_crop", "random_shift"]


def random_crop(images: Tensor, size: int, *, generator: torch.Generator | None = None) -> Tensor:
    """Cuts [..., C, H, W] to [..., C, size, size], at any offset with equal chance.

    Any dtype works, and uint8 is the cheapest. `generator` is a CPU generator.
    """
    _check_images(images, size)
    return _random_window(images, (size, size), generator)


def random_shift(
    images: Tensor, pixels: int = 4, *, generator: torch.Generator | None = None
) -> Tensor:
    """Moves [..., C, H, W] by up to `pixels` each way, repeating the edge (Kostrikov et al.)."""
    _check_images(images, 1)
    check_range("pixels", pixels, 0)
    padded = pad(images.reshape(-1, *images.shape[-3:]), (pixels,) * 4, mode="replicate")
    size = images.shape[-2], images.shape[-1]
    return _random_window(padded, size, generator).reshape(images.shape)


def center_crop(images: Tensor, size: int) -> Tensor:
    """Cuts [..., C, H, W] to [..., C, size, size]: what a policy trained on crops acts on."""
    _check_images(images, size)
    top, left = (images.shape[-2] - size) // 2, (images.shape[-1] - size) // 2
    return images[..., top : top + size, left : left + size]


def _random_window(
    images: Tensor, size: tuple[int, int], generator: torch.Generator | None
) -> Tensor:
    flat = images.reshape(-1, *images.shape[-3:])
    windows = flat.unfold(2, size[0], 1).unfold(3, size[1], 1)  # a view: [B, C, tops, lefts, h, w]
    top, left = (
        torch.randint(offsets, (len(flat),), generator=generator).to(flat.device, non_blocking=True)
        for offsets in windows.shape[2:4]
    )
    chosen = windows[torch.arange(len(flat), device=flat.device), :, top, left]
    return chosen.reshape(*images.shape[:-2], *size)


def _check_images(images: Tensor, size: int) -> None:
    if images.ndim < 3:
        raise ValueError(f"images must have shape [..., C, H, W]; got {list(images.shape)}")
    check_range("size", size, 1, min(images.shape[-2:]))
