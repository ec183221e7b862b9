"""SAC's networks: shared convolutions, the critics' features, the actor and a critic."""

import math
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn.functional import conv2d, softplus

from rcrl_kernels._pixels import Arrangement, channels_last_floats, suits_patch_product
from rcrl_modules.checks import SettingError
from rcrl_modules.data.augment import center_crop
from rcrl_modules.settings import between

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)

LOG_STD_MIN, LOG_STD_MAX = -10.0, 2.0


@dataclass(kw_only=True)
class SACArchitecture:
    """recipes/configs/sac_dmc.yaml explains each."""

    image_size: int = between(8, 400)  # Crops render 19% larger, into MuJoCo's 480 rows.
    conv_strides: list[int] = between(1)
    conv_channels: int = between(1)
    frame_differences: bool
    features: int = between(1)
    hidden: int = between(1)


class PixelConvs(nn.Module):
    """3x3 convolutions: uint8 stacks of RGB frames [B, 3k, H, W] -> [B, out_features].

    Larger images are cropped at the centre, which is how a policy trained on crops acts.
    """

    def __init__(self, channels: int, architecture: SACArchitecture) -> None:
        super().__init__()
        self.size = side = architecture.image_size
        self.frame_differences = architecture.frame_differences
        convs = []
        for stride in architecture.conv_strides:
            convs.append(_orthogonal(nn.Conv2d(channels, architecture.conv_channels, 3, stride)))
            channels, side = architecture.conv_channels, (side - 3) // stride + 1
            if side < 1:
                raise SettingError(
                    f"model.image_size={self.size} is too small for "
                    f"model.conv_strides={architecture.conv_strides}"
                )
        self.first = convs[0]
        self.rest = nn.ModuleList(convs[1:])
        self.out_features = channels * side**2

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


class SACNetwork(nn.Module):
    """All that acts and embeds: what a policy file holds. The critics belong to the loss."""

    evaluation_epsilon = 0.0

    def __init__(
        self, observation_shape: list[int], actions: int, architecture: SACArchitecture
    ) -> None:
        super().__init__()
        self.observation_shape, self.actions = observation_shape, actions
        self.architecture = architecture
        self.convs: nn.Module = nn.Identity()
        width = observation_shape[0]
        if len(observation_shape) == 3:
            self.convs = PixelConvs(width, architecture)
            width = self.convs.out_features
        self.trunk = _trunk(width, architecture.features)
        self.actor = Actor(width, actions, architecture)

    def forward(self, observation: Tensor) -> Tensor:
        """The mean action, [B, actions]."""
        return self.actor(self.convs(observation))[0].tanh()

    def embed(self, observation: Tensor, action: Tensor) -> Tensor:
        return join_action(self.trunk(self.convs(observation)), action)


class Actor(nn.Module):
    """From the convolutions' output to a Gaussian's mean and scale, before the tanh."""

    def __init__(self, in_features: int, actions: int, architecture: SACArchitecture) -> None:
        super().__init__()
        self.trunk = _trunk(in_features, architecture.features)
        self.mlp = _mlp(architecture.features, architecture.hidden, 2 * actions)

    def forward(self, conv_output: Tensor) -> tuple[Tensor, Tensor]:
        loc, raw = self.mlp(self.trunk(conv_output)).chunk(2, -1)
        log_std = LOG_STD_MIN + (raw.tanh() + 1) * ((LOG_STD_MAX - LOG_STD_MIN) / 2)
        return loc, log_std.exp()


class Critic(nn.Module):
    def __init__(self, actions: int, architecture: SACArchitecture) -> None:
        super().__init__()
        self.mlp = _mlp(architecture.features + actions, architecture.hidden, 1)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return self.mlp(join_action(features, action))


class TanhGaussian(Distribution):
    """The policy's distribution. TorchRL's TanhNormal checks its bounds on the host each call."""

    has_rsample = True

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        super().__init__(loc.shape[:-1], loc.shape[-1:], validate_args=False)
        self.loc, self.scale = loc, scale

    def rsample_and_log_prob(self, sample_shape: tuple[int, ...] = ()) -> tuple[Tensor, Tensor]:
        noise = torch.randn_like(self.loc.expand(*sample_shape, *self.loc.shape))
        x = self.loc + self.scale * noise
        gaussian = -0.5 * noise.square() - self.scale.log() - 0.5 * math.log(2 * math.pi)
        log_slope = 2 * (math.log(2) - x - softplus(-2 * x))  # log(1 - tanh(x)^2), kept finite
        return x.tanh(), (gaussian - log_slope).sum(-1)


def join_action(features: Tensor, action: Tensor) -> Tensor:
    """The state-action embedding for control."""
    return torch.cat([features, action], -1)


def _trunk(in_features: int, features: int) -> nn.Module:
    linear = _orthogonal(nn.Linear(in_features, features))
    return nn.Sequential(linear, nn.LayerNorm(features), nn.Tanh())


def _mlp(in_features: int, hidden: int, out_features: int) -> nn.Module:
    return nn.Sequential(
        _orthogonal(nn.Linear(in_features, hidden)),
        nn.ReLU(),
        _orthogonal(nn.Linear(hidden, hidden)),
        nn.ReLU(),
        _orthogonal(nn.Linear(hidden, out_features)),
    )


def _orthogonal(layer: Layer) -> Layer:
    gain = nn.init.calculate_gain("relu") if isinstance(layer, nn.Conv2d) else 1.0
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer
