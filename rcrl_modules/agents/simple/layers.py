"""Small parts of the video model."""

import math

import torch
from torch import Tensor, nn


class Condition(nn.Linear):
    """Scales and shifts a map's channels by a vector."""

    def __init__(self, features: int, channels: int) -> None:
        super().__init__(features, 2 * channels)

    def forward(self, maps: Tensor, vector: Tensor) -> Tensor:  # type: ignore[override]
        scale, shift = super().forward(vector)[..., None, None].chunk(2, 1)
        return maps * (2 * scale.sigmoid()) + shift


class ChannelNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Embedding(nn.Conv2d):
    """A vector for each pixel, from its values, its row and its column."""

    def __init__(self, channels: int, width: int, sides: list[int]) -> None:
        super().__init__(channels, width, 1)
        self.rows = nn.Parameter(0.5 * torch.randn(width, sides[0], 1))
        self.columns = nn.Parameter(0.5 * torch.randn(width, 1, sides[1]))

    def forward(self, input: Tensor) -> Tensor:
        maps = super().forward(input.contiguous(memory_format=torch.channels_last))
        return maps + (self.rows + self.columns)


class Halve(nn.Conv2d):
    """Odd sides are rounded up."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(channels, width, 4, 2, padding=2)

    def forward(self, input: Tensor) -> Tensor:
        rows, columns = (-(-side // 2) for side in input.shape[2:])
        return super().forward(input)[..., :rows, :columns]


def positions_left(sides: list[int], halvings: int) -> int:
    return math.prod(-(-side // 2**halvings) for side in sides)


def drawn(logits: Tensor) -> Tensor:
    """A class for each row, by the Gumbel trick. multinomial would raise on diverged weights."""
    return (logits - torch.rand_like(logits).log().neg().log()).argmax(1)
