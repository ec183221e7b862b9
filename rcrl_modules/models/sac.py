"""SAC's networks: the shared encoder, the critics' features, the actor and a critic."""

import math
from collections import OrderedDict
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn.functional import softplus

from rcrl_modules.encoders import Choice, ModelSettings
from rcrl_modules.encoders.drq import orthogonal
from rcrl_modules.envs.spaces import Observation, Spaces
from rcrl_modules.models.network import Network, join_action
from rcrl_modules.settings import setting

LOG_STD_MIN, LOG_STD_MAX = -10.0, 2.0


@dataclass(kw_only=True)
class SACArchitecture(ModelSettings):
    features: int = setting(50, 1)  # The width after the linear layer, layer norm and tanh.
    hidden: int = setting(1024, 1)  # Of the two hidden layers in the actor and in each critic.


class SACNetwork(Network):
    """The critics belong to the loss."""

    raw_vectors = True

    def __init__(
        self, spaces: Spaces, architecture: SACArchitecture, encoder: Choice | None = None
    ) -> None:
        super().__init__(spaces, architecture, encoder)
        self.trunk = _trunk(self.width, architecture.features)
        self.actor = Actor(self.width, self.actions, architecture)
        self.width = architecture.features

    def backbone(self) -> nn.Module:
        return nn.Sequential(OrderedDict(encoder=self.encoder, trunk=self.trunk))

    def forward(self, observation: Observation) -> Tensor:
        """The mean action, [B, actions]."""
        return self.actor(self.encoder(observation))[0].tanh()


class Actor(nn.Module):
    """From the encoder's output to a Gaussian's mean and scale, before the tanh."""

    def __init__(self, in_features: int, actions: int, architecture: SACArchitecture) -> None:
        super().__init__()
        self.trunk = _trunk(in_features, architecture.features)
        self.mlp = _mlp(architecture.features, architecture.hidden, 2 * actions)

    def forward(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        loc, raw = self.mlp(self.trunk(encoded)).chunk(2, -1)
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


def _trunk(in_features: int, features: int) -> nn.Module:
    linear = orthogonal(nn.Linear(in_features, features))
    return nn.Sequential(linear, nn.LayerNorm(features), nn.Tanh())


def _mlp(in_features: int, hidden: int, out_features: int) -> nn.Module:
    return nn.Sequential(
        orthogonal(nn.Linear(in_features, hidden)),
        nn.ReLU(),
        orthogonal(nn.Linear(hidden, hidden)),
        nn.ReLU(),
        orthogonal(nn.Linear(hidden, out_features)),
    )
