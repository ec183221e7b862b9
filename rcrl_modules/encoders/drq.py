"""The convolutions of CURL and DrQ, for dm_control."""

from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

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


class PixelConvs(nn.Module):
    """3x3 convolutions: uint8 stacks of RGB frames [B, 3k, H, W] -> [B, features].

    Larger images are cropped at the centre, which is how a policy trained on crops acts.
    """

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
        self.out_shape = torch.Size([side, side, channels])

    def forward(self, images: Tensor) -> Tensor:
        x = self._first_layer(center_crop(images, self.size))
        for conv in self.rest:
            x = conv(x).relu_()
        return x.permute(0, 2, 3, 1).flatten(1)

    def _first_layer(self, images: Tensor) -> Tensor:
        weight, bias, stride = self._first_weight(), self.first.bias, self.first.stride[0]
        if not suits_patch_product(images, len(weight)):
            return conv2d(channels_last_floats(images), weight, bias, stride).relu_()
        from rcrl_kernels._patch_product import PatchProduct  # It imports Numba.

        x = PatchProduct.apply(images, _windows(stride), weight.flatten(1), bias)
        side = (self.size - 3) // stride + 1
        return x.view(len(images), side, side, len(weight)).permute(0, 3, 1, 2)

    def _first_weight(self) -> Tensor:
        """Scaling and differencing are linear, so they go on the weights, not on every pixel."""
        weight = self.first.weight / 255
        if not self.frame_differences:
            return weight
        # The input as the weights see it: frame[t] - frame[t + 1] for each t, then the newest.
        return torch.cat([weight[:, :3], weight[:, 3:] - weight[:, :-3]], 1)


@cache  # `PatchProduct` remembers its positions by the function.
def _windows(stride: int) -> Arrangement:
    """[B, C, H, W] -> [B, rows, columns, C * 3 * 3]"""
    return lambda x: x.unfold(2, 3, stride).unfold(3, 3, stride).movedim(1, 3).flatten(3)


def orthogonal(layer: Layer) -> Layer:
    gain = nn.init.calculate_gain("relu") if isinstance(layer, nn.Conv2d) else 1.0
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer
