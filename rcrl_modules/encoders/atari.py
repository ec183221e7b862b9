"""The two stacks of convolutions for Atari."""

import torch
from torch import Tensor, nn

from rcrl_kernels._pixels import arranged_floats, channels_last_floats, suits_patch_product
from rcrl_kernels._products import Linear, linear
from rcrl_modules.checks import SettingError


class DataEfficientConvs(nn.Module):
    """Convolutions 32 5x5/5 and 64 5x5/5 (van Hasselt et al., 2019): [B, C, 84, 84] -> [B, 576].

    With stride = kernel they are matrix products on patches, and read only the top-left 75x75.
    """

    out_shape, channels_last = torch.Size([3, 3, 64]), True

    def __init__(self, shape: list[int]) -> None:
        super().__init__()
        channels = _channels(shape)
        self.first = nn.Linear(channels * 5 * 5, 32)
        self.second = Linear(5 * 5 * 32, 64)

    @staticmethod
    def prepare(images: Tensor) -> Tensor:
        """Patches, which online and target networks can share, or images for our kernel."""
        return images if suits_patch_product(images, 32) else arranged_floats(images, _patches)

    def forward(self, images: Tensor) -> Tensor:
        """Also takes the output of `prepare`."""
        prepared = self.prepare(images) if images.dtype == torch.uint8 else images
        weight, bias = self.first.weight / 255, self.first.bias
        if prepared.dtype == torch.uint8:
            from rcrl_kernels._still_patches import StillPatchProduct  # It imports Numba.

            x = StillPatchProduct.apply(prepared, _patches, weight, bias)
        else:
            # On a matrix: with more dimensions, an in-place ReLU costs two copies going backward.
            x = linear(prepared.flatten(0, 2), weight, bias).relu_()
        return self.second(x.view(-1, self.second.in_features)).relu_().view(len(prepared), -1)


def _patches(images: Tensor) -> Tensor:
    """[B, 3 * 3 large patches, 5 * 5 small ones in each, C * 5 * 5 pixels]."""
    grid = images[:, :, :75, :75].unflatten(3, (3, 5, 5)).unflatten(2, (3, 5, 5))
    return grid.permute(0, 2, 5, 3, 6, 1, 4, 7).reshape(len(images), 9, 25, -1)


class CanonicalConvs(nn.Sequential):
    """DQN's convolutions (Mnih et al., 2015): [B, C, 84, 84] -> [B, 3136]."""

    out_shape = torch.Size([64, 7, 7])

    def __init__(self, shape: list[int]) -> None:
        layers: list[nn.Module] = []
        for sizes in ((_channels(shape), 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)):
            layers += [nn.Conv2d(*sizes), nn.ReLU(inplace=True)]
        super().__init__(*layers, nn.Flatten())

    @staticmethod
    def prepare(images: Tensor) -> Tensor:
        return channels_last_floats(images).div_(255)

    def forward(self, input: Tensor) -> Tensor:
        """Also takes the output of `prepare`."""
        return super().forward(self.prepare(input) if input.dtype == torch.uint8 else input)


def _channels(shape: list[int]) -> int:
    if shape[1:] != [84, 84]:
        raise SettingError(
            f"the encoders for Atari take images of 84x84; got {shape}. The encoder convs takes any"
        )
    return shape[0]
