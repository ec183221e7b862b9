"""The convolutions of CURL and DrQ, for dm_control."""

import math
from dataclasses import dataclass
from functools import cache
from typing import TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, normalize

from rcrl_kernels._pixels import Arrangement, channels_last_floats, suits_patch_product
from rcrl_modules.checks import SettingError
from rcrl_modules.data.augment import center_crop
from rcrl_modules.settings import setting

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


@dataclass(kw_only=True)
class ConvSettings:
    image_size: int = setting(84, 8, 400)  # Crops render 19% larger, into MuJoCo's 480 rows.
    conv_strides: list[int] = setting([2, 1, 1, 1], 1)  # One 3x3 convolution each.
    conv_channels: int = setting(32, 1)
    frame_differences: bool = False  # The input is the newest frame and the frames' differences.
    # Keeps this many of each map's lowest cosine frequencies each way. null keeps the whole map.
    pooling: int | None = setting(None, 1)


class PixelConvs(nn.Module):
    """3x3 convolutions: uint8 stacks of RGB frames [B, 3k, H, W] -> [B, features].

    Larger images are cropped at the centre, which is how a policy trained on crops acts.
    """

    channels_last = True
    cosines: Tensor | None

    def __init__(self, shape: list[int], architecture: ConvSettings) -> None:
        super().__init__()
        self.size = side = architecture.image_size
        self.frame_differences = architecture.frame_differences
        channels = shape[0]
        if shape[1] != shape[2] or shape[1] not in (side, side * 100 // 84):
            raise SettingError(
                f"the encoder drq takes square images of model.image_size={side}; got {shape}. "
                "The encoder convs takes any"
            )
        if self.frame_differences and channels % 3:
            raise SettingError(f"model.frame_differences needs RGB frames; got {shape}")
        convs = []
        for stride in architecture.conv_strides:
            convs.append(orthogonal(nn.Conv2d(channels, architecture.conv_channels, 3, stride)))
            channels, side = architecture.conv_channels, (side - 3) // stride + 1
            if side < 1:
                raise SettingError(
                    f"model.image_size={self.size} is too small for "
                    f"model.conv_strides={architecture.conv_strides}"
                )
        self.first = convs[0]
        self.rest = nn.ModuleList(convs[1:])
        cosines = _cosines(side, architecture.pooling) if architecture.pooling else None
        self.register_buffer("cosines", cosines, persistent=False)
        positions = [side, side] if cosines is None else [len(cosines)]
        self.out_shape = torch.Size([*positions, channels])

    def forward(self, images: Tensor) -> Tensor:
        maps = self._maps(center_crop(images, self.size))
        return (maps if self.cosines is None else self.cosines @ maps.flatten(1, 2)).flatten(1)

    def _maps(self, images: Tensor) -> Tensor:
        """[B, side, side, channels]"""
        weight = self._first_weight()
        if not suits_patch_product(images, len(weight)):
            x = conv2d(channels_last_floats(images), weight, self.first.bias, self.first.stride)
            return self._later_layers(x.relu_())
        x = _patch_product(images, _windows(self.first.stride[0], 2), weight, self.first.bias)
        if len(weight) > 16:  # PyTorch's own convolutions are as fast from there on.
            return self._later_layers(x.permute(0, 3, 1, 2))
        for conv in cast(list[nn.Conv2d], self.rest):
            x = _patch_product(x, _windows(conv.stride[0], 1), conv.weight, conv.bias)
        return x

    def _later_layers(self, x: Tensor) -> Tensor:
        for conv in self.rest:
            x = conv(x).relu_()
        return x.permute(0, 2, 3, 1)

    def _first_weight(self) -> Tensor:
        """Scaling and differencing are linear, so they go on the weights, not on every pixel."""
        weight = self.first.weight / 255
        if not self.frame_differences:
            return weight
        # The input as the weights see it: frame[t] - frame[t + 1] for each t, then the newest.
        return torch.cat([weight[:, :3], weight[:, 3:] - weight[:, :-3]], 1)


def _cosines(side: int, frequencies: int) -> Tensor:
    """The lowest rows of the orthonormal 2D cosine transform: [frequencies², side²].

    Features of these change smoothly as a body moves, so what is learned at one place holds nearby.
    """
    angles = torch.outer(torch.arange(min(frequencies, side)), torch.arange(side) + 0.5)
    waves = normalize((angles * math.pi / side).cos())
    return torch.kron(waves, waves)


def _patch_product(x: Tensor, windows: Arrangement, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A convolution and its ReLU: [B, side, side, channels]."""
    from rcrl_kernels._patch_product import PatchProduct  # It imports Numba.

    out = PatchProduct.apply(x, windows, weight.flatten(1), bias)
    side = math.isqrt(len(out) // len(x))
    return out.view(len(x), side, side, len(weight))


@cache  # `PatchProduct` remembers its positions by the function.
def _windows(stride: int, rows: int) -> Arrangement:
    """Images whose rows are at that axis -> [B, rows, columns, C * 3 * 3]"""

    def arrange(x: Tensor) -> Tensor:
        x = x.movedim(1, 3) if rows == 2 else x
        return x.unfold(1, 3, stride).unfold(2, 3, stride).flatten(3)

    return arrange


def orthogonal(layer: Layer) -> Layer:
    gain = nn.init.calculate_gain("relu") if isinstance(layer, nn.Conv2d) else 1.0
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer
