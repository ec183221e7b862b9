"""SAC's networks: the shared encoder, the critics' features, the actor and the critics."""

import math
from collections import OrderedDict
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, softplus

from rcrl_kernels._products import Linear, stacked_linear
from rcrl_modules.encoders import Choice, ModelSettings
from rcrl_modules.encoders.drq import orthogonal
from rcrl_modules.envs.spaces import Observation, Spaces
from rcrl_modules.models.network import Network, join_action
from rcrl_modules.models.precision import in_float32
from rcrl_modules.settings import setting

LOG_STD_MIN, LOG_STD_MAX = -10.0, 2.0


@dataclass(kw_only=True)
class SACArchitecture(ModelSettings):
    features: int = setting(50, 1)  # The width after the linear layer, layer norm and tanh.
    hidden: int = setting(1024, 1)  # Of the two hidden layers in the actor and in each critic.
    # The actor has that linear layer of its own, as in DrQ. Otherwise it reads the critics'
    # features, which auxiliary losses train, and the next observation takes one pass less.
    actor_trunk: bool = True
    critic_norm: bool = False  # Layer norm on the critics' hidden layers.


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

    def _backbones(self) -> list[nn.Module]:
        actors = nn.Sequential(OrderedDict(encoder=self.encoder, trunk=self.actor.trunk))
        return [self.backbone(), *[actors] * self.architecture.actor_trunk]

    def gaussian(self, observation: Observation) -> tuple[Tensor, Tensor]:
        encoded = self.encoder(observation)
        return self.actor(encoded if self.architecture.actor_trunk else self.trunk(encoded))

    def forward(self, observation: Observation) -> Tensor:
        """The mean action, [B, actions]."""
        return self.gaussian(observation)[0].tanh()


class Actor(nn.Module):
    """Gives a Gaussian's mean and scale, before the tanh."""

    def __init__(self, in_features: int, actions: int, architecture: SACArchitecture) -> None:
        super().__init__()
        has_trunk = architecture.actor_trunk
        self.trunk = _trunk(in_features, architecture.features) if has_trunk else nn.Identity()
        self.mlp = _mlp(architecture.features, architecture.hidden, 2 * actions)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        *hidden, last = self.mlp
        for layer in (self.trunk, *hidden):
            x = layer(x)
        with in_float32(x):
            loc, raw = last(x.float()).chunk(2, -1)
        log_std = LOG_STD_MIN + (raw.tanh() + 1) * ((LOG_STD_MAX - LOG_STD_MIN) / 2)
        return loc, log_std.exp()


class Critics(nn.Module):
    """Two MLPs with their weights stacked, so that a layer of both is one product."""

    def __init__(self, actions: int, architecture: SACArchitecture) -> None:
        super().__init__()
        self.norm = architecture.critic_norm
        both = [_mlp(architecture.features + actions, architecture.hidden, 1) for _ in range(2)]
        for number, pair in enumerate(zip(*(mlp[::2] for mlp in both), strict=True)):
            for name in ("weight", "bias"):
                stacked = torch.stack([getattr(layer, name) for layer in pair]).detach()
                self.register_parameter(f"{name}{number}", nn.Parameter(stacked))

    def forward(self, features: Tensor, action: Tensor, *, frozen: bool = False) -> Tensor:
        """[2, B]. With `frozen`, the weights get no gradient."""
        values = [each.detach() if frozen else each for each in self.parameters()]
        *hidden, (last_weight, last_bias) = zip(values[::2], values[1::2], strict=True)
        x = join_action(features, action).expand(2, -1, -1)
        for weight, bias in hidden:
            x = stacked_linear(x, weight, bias)
            x = (layer_norm(x, x.shape[-1:]) if self.norm else x).relu()
        return (x * last_weight).sum(-1) + last_bias  # No matrix product, so always in float32.


def squashed_sample(loc: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """An action and its log-density. TorchRL's TanhNormal checks its bounds on the host."""
    noise = torch.randn_like(loc)
    x = loc + scale * noise
    gaussian = -0.5 * noise.square() - scale.log() - 0.5 * math.log(2 * math.pi)
    log_slope = 2 * (math.log(2) - x - softplus(-2 * x))  # log(1 - tanh(x)^2), kept finite
    return x.tanh(), (gaussian - log_slope).sum(-1)


def _trunk(in_features: int, features: int) -> nn.Module:
    linear = orthogonal(Linear(in_features, features))
    return nn.Sequential(linear, nn.LayerNorm(features), nn.Tanh())


def _mlp(in_features: int, hidden: int, out_features: int) -> nn.Sequential:
    return nn.Sequential(
        orthogonal(Linear(in_features, hidden)),
        nn.ReLU(),
        orthogonal(Linear(hidden, hidden)),
        nn.ReLU(),
        orthogonal(nn.Linear(hidden, out_features)),
    )
