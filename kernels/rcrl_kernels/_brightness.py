"""Scales each uint8 image on the CPU in one pass, where PyTorch makes four over a float copy."""

import numpy as np
import torch
from torch import Tensor

from rcrl_kernels._jit import jit


def scaled_bytes(images: Tensor, gains: Tensor) -> Tensor:
    """[..., C, H, W] times each image's gain of 0 or more, rounded half up and held to 255."""
    rows = images.reshape(-1, images.shape[-3:].numel()).contiguous()
    out = torch.empty_like(rows)
    _scale(rows.numpy(), gains.flatten().numpy(), out.numpy())
    return out.view(images.shape)


@jit
def _scale(images: np.ndarray, gains: np.ndarray, out: np.ndarray) -> None:
    half = np.float32(0.5)  # A plain 0.5 would make the sum a float64, unlike a GPU's.
    for number in range(len(images)):
        source, target, gain = images[number], out[number], gains[number]
        for x in range(len(source)):
            target[x] = min(np.int32(np.float32(source[x]) * gain + half), 255)
