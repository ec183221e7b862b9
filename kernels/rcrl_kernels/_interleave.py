"""Moves four uint8 channels last on the CPU, as one 32-bit word for each pixel."""

import numpy as np
import torch
from torch import Tensor

from rcrl_kernels._jit import jit


def interleaved(images: Tensor) -> Tensor:
    """[B, 4, H, W] -> [B, H, W, 4]."""
    out = torch.empty(len(images), *images.shape[2:], 4, dtype=torch.uint8)
    _pack(images.flatten(2).contiguous().numpy(), out.flatten(1).numpy().view(np.uint32))
    return out


@jit
def _pack(images: np.ndarray, out: np.ndarray) -> None:
    word = np.uint32  # Its first byte is its lowest on every processor that PyTorch has wheels for.
    for number in range(len(images)):
        image, words = images[number], out[number]
        a, b, c, d = image[0], image[1], image[2], image[3]
        for x in range(len(words)):
            words[x] = word(a[x]) | word(b[x]) << 8 | word(c[x]) << 16 | word(d[x]) << 24
