"""PPO's networks: a policy and a value, both on the shared features."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal
from torch.special import log_ndtr

from rcrl_modules.encoders import Choice, ModelSettings
from rcrl_modules.envs.spaces import Observation, Spaces
from rcrl_modules.models.network import Network
from rcrl_modules.models.precision import in_float32
from rcrl_modules.settings import setting

KEPT_SCALE = 0.5  # The share of the returns' old mean and spread that a rollout keeps.


@dataclass(kw_only=True)
class PPOArchitecture(ModelSettings):
    hidden: int = setting(64, 1)  # Of the one hidden layer of the policy, and that of the value.
    initial_scale: float = setting(0.5, 1e-3)  # The deviation of continuous actions, in [-1, 1].


class ClippedNormal(Normal):
    """Clipped to [-1, 1], where a bound has all the chance beyond it (Fujita and Maeda, 2018)."""

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        return self.rsample(torch.Size(sample_shape)).detach().clamp(-1, 1)

    def log_prob(self, value: Tensor) -> Tensor:
        beyond = log_ndtr(value.sign() * (self.loc - value) / self.scale)
        return beyond.where(value.abs() >= 1, super().log_prob(value))


def policy_distribution(parameters: Tensor, *, discrete: bool) -> Distribution:
    if discrete:
        return Categorical(logits=parameters, validate_args=False)
    loc, log_scale = parameters.chunk(2, -1)
    return Independent(ClippedNormal(loc, log_scale.exp(), validate_args=False), 1, False)


class Head(nn.Module):
    def __init__(self, features: int, hidden: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(features, hidden), nn.Linear(hidden, outputs)
        for layer, layer_gain in ((self.hidden, 2**0.5), (self.out, gain)):
            nn.init.orthogonal_(layer.weight, layer_gain)
            nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor) -> Tensor:
        x = self.hidden(features).relu()
        with in_float32(x):
            return self.out(x.float())


class PolicyHead(Head):
    """Gives logits, or a Gaussian's means and then its log-scales, which no state changes."""

    def __init__(self, features: int, spaces: Spaces, model: PPOArchitecture) -> None:
        super().__init__(features, model.hidden, spaces.actions.count, gain=0.01)
        log_scale = torch.full((spaces.actions.count,), model.initial_scale).log()
        self.log_scale = None if spaces.actions.discrete else nn.Parameter(log_scale)

    def forward(self, features: Tensor) -> Tensor:
        x = super().forward(features)
        return x if self.log_scale is None else torch.cat([x, self.log_scale.expand_as(x)], -1)


class ValueHead(Head):
    """Gives values in units of the returns' spread (van Hasselt et al., 2016).

    So their loss does not drown the policy's in the encoder, whatever the scale of the rewards.
    """

    moments: Tensor  # The returns' mean and mean square. The latter is 0 until the first rollout.

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__(features, hidden, 1, gain=1.0)
        self.register_buffer("moments", torch.zeros(2, dtype=torch.float64))

    def mean_and_spread(self) -> tuple[Tensor, Tensor]:
        mean, square = self.moments
        spread = (square - mean.square()).clamp_min(1e-4 * square).sqrt()
        return mean.float(), spread.float()

    @torch.no_grad()
    def rescale(self, returns: Tensor) -> None:
        """Follows a rollout's returns, and leaves each value as it was."""
        (old_mean, old_spread), kept = self.mean_and_spread(), KEPT_SCALE * (self.moments[1] > 0)
        fresh = torch.stack([returns.double().mean(), returns.double().square().mean()])
        self.moments.copy_(fresh.lerp(self.moments, kept.double()))
        mean, spread = self.mean_and_spread()
        spread = spread.where(spread > 0, 1)
        self.out.weight.mul_(old_spread / spread)
        self.out.bias.mul_(old_spread).add_(old_mean - mean).div_(spread)


class PPONetwork(Network):
    def __init__(self, spaces: Spaces, model: PPOArchitecture, encoder: Choice | None) -> None:
        super().__init__(spaces, model, encoder)
        self.head = PolicyHead(self.width, spaces, model)

    def distribution(self, features: Tensor) -> Distribution:
        return policy_distribution(self.head(features), discrete=self.spaces.actions.discrete)

    def forward(self, observation: Observation) -> Tensor:
        """The likeliest choice, or the mean action."""
        out = self.head(self.encoder(observation))
        return (
            out.argmax(-1) if self.spaces.actions.discrete else out[:, : self.actions].clamp(-1, 1)
        )
