"""Rainbow's networks: the two encoders, noisy layers and the dueling distributional head."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from rcrl_kernels._pixels import arranged_floats, channels_last_floats, suits_patch_product
from rcrl_modules.settings import between, one_of


@dataclass(kw_only=True)
class RainbowArchitecture:
    """recipes/configs/rainbow_atari.yaml explains each."""

    convs: str = one_of(("data_efficient", "canonical"))
    action_embedding: bool
    hidden: int = between(1)
    atoms: int = between(2)
    value_limit: float = between(1e-3)
    noise_scale: float = between(0)
    evaluation_epsilon: float = between(0, 1)


class DataEfficientConvs(nn.Module):
    """Convolutions 32 5x5/5 and 64 5x5/5 (van Hasselt et al., 2019): [B, C, 84, 84] -> [B, 576].

    With stride = kernel they are matrix products on patches, and read only the top-left 75x75.
    """

    out_features = 576

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Linear(channels * 5 * 5, 32)
        self.second = nn.Linear(5 * 5 * 32, 64)

    @staticmethod
    def prepare(images: Tensor) -> Tensor:
        """Patches, which online and target networks can share, or images for `PatchProduct`."""
        return images if suits_patch_product(images, 32) else arranged_floats(images, _patches)

    def forward(self, prepared: Tensor) -> Tensor:
        weight, bias = self.first.weight / 255, self.first.bias
        if prepared.dtype == torch.uint8:
            from rcrl_kernels._patch_product import PatchProduct  # It imports Numba.

            x = PatchProduct.apply(prepared, _patches, weight, bias)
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

    out_features = 3136

    def __init__(self, channels: int) -> None:
        layers: list[nn.Module] = []
        for shape in ((channels, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)):
            layers += [nn.Conv2d(*shape), nn.ReLU()]
        super().__init__(*layers, nn.Flatten())

    @staticmethod
    def prepare(images: Tensor) -> Tensor:
        return channels_last_floats(images).div_(255)


class NoisyLinear(nn.Module):
    """Factorised Gaussian noise (Fortunato et al., 2018), which stays until it is redrawn.

    Noise follows `training` alone. TorchRL's layer also follows the exploration mode, which
    losses switch off, and then sigma gets no gradient.
    """

    noise_in: Tensor
    noise_out: Tensor

    def __init__(self, in_features: int, out_features: int, noise_scale: float) -> None:
        super().__init__()
        bound = 1 / math.sqrt(in_features)
        self.weight = nn.Parameter(torch.empty(out_features, in_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_features).uniform_(-bound, bound))
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, noise_scale * bound))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, noise_scale * bound))
        self.register_buffer("noise_in", torch.zeros(in_features))
        self.register_buffer("noise_out", torch.zeros(out_features))

    def weight_and_bias(self) -> tuple[Tensor, Tensor]:
        if not self.training:
            return self.weight, self.bias
        noise = self.noise_out[:, None] * self.noise_in
        return (
            self.weight.addcmul(self.weight_sigma, noise),
            self.bias.addcmul(self.bias_sigma, self.noise_out),
        )

    def forward(self, x: Tensor) -> Tensor:
        if self.training and len(x) < 20:
            # For the few rows of acting, a second product is cheaper than building the weights.
            noisy = linear(x * self.noise_in, self.weight_sigma, self.bias_sigma)
            return linear(x, self.weight, self.bias).addcmul(noisy, self.noise_out)
        return linear(x, *self.weight_and_bias())


class ActionEmbedding(nn.Module):
    """The state-action embedding for Atari: features times a learned vector per action."""

    def __init__(self, actions: int, features: int) -> None:
        super().__init__()
        # Near 1: from N(1, 1) the discriminator learns several times more slowly.
        self.weight = nn.Parameter(1 + 0.1 * torch.randn(actions, features))

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return features * self.weight.index_select(0, action)


class DuelingHead(nn.Module):
    """From features [B, D] to logits over returns, [B, actions, atoms].

    With an action embedding, each action's advantage is computed from its own state-action
    embedding. Each action keeps its own output weights, so that noise still tells them apart.
    """

    support: Tensor

    def __init__(self, features: int, actions: int, architecture: RainbowArchitecture) -> None:
        super().__init__()
        hidden, atoms, noise = architecture.hidden, architecture.atoms, architecture.noise_scale
        self.value_hidden = NoisyLinear(features, hidden, noise)
        self.value_out = NoisyLinear(hidden, atoms, noise)
        self.advantage_hidden = NoisyLinear(features, hidden, noise)
        self.advantage_out = NoisyLinear(hidden, actions * atoms, noise)
        self.embedding = (
            ActionEmbedding(actions, features) if architecture.action_embedding else None
        )
        limit = architecture.value_limit
        self.register_buffer("support", torch.linspace(-limit, limit, atoms))

    def forward(self, features: Tensor) -> Tensor:
        value = self.value_out(self.value_hidden(features).relu_())
        advantage = self._advantage(features)
        return advantage + (value - advantage.mean(1))[:, None]

    def best_action(self, features: Tensor) -> Tensor:
        return (self(features).softmax(-1) @ self.support).argmax(-1)

    @torch.no_grad()
    def redraw_noise(self) -> None:
        layers = [layer for layer in self.children() if isinstance(layer, NoisyLinear)]
        buffers = [noise for layer in layers for noise in (layer.noise_in, layer.noise_out)]
        sizes = [len(buffer) for buffer in buffers]
        normal = torch.randn(sum(sizes), device=self.support.device)
        torch.split_with_sizes_copy(normal.abs().sqrt().copysign(normal), sizes, out=buffers)

    def _advantage(self, features: Tensor) -> Tensor:
        atoms = len(self.support)
        if self.embedding is None:
            hidden = self.advantage_hidden(features).relu_()
            return self.advantage_out(hidden).unflatten(1, (-1, atoms))
        pairs = self.embedding.weight[:, None] * features  # [actions, B, D]
        hidden = self.advantage_hidden(pairs.flatten(0, 1)).relu_().unflatten(0, pairs.shape[:2])
        weight, bias = self.advantage_out.weight_and_bias()
        weight, bias = weight.unflatten(0, (-1, atoms)), bias.view(-1, atoms, 1)
        return bias.baddbmm(weight, hidden.mT).permute(2, 0, 1).contiguous()


class RainbowNetwork(nn.Module):
    """All that acts and embeds: what a policy file holds. In eval mode it has no noise."""

    def __init__(
        self, observation_shape: list[int], actions: int, architecture: RainbowArchitecture
    ) -> None:
        super().__init__()
        self.observation_shape, self.actions = observation_shape, actions
        self.architecture = architecture
        self.evaluation_epsilon = architecture.evaluation_epsilon
        convs = CanonicalConvs if architecture.convs == "canonical" else DataEfficientConvs
        self.convs: CanonicalConvs | DataEfficientConvs = convs(observation_shape[0])
        self.head = DuelingHead(self.convs.out_features, actions, architecture)

    def features(self, observation: Tensor) -> Tensor:
        return self.convs(self.convs.prepare(observation))

    def forward(self, observation: Tensor) -> Tensor:
        """The greedy action, [B]."""
        return self.head.best_action(self.features(observation))

    def embed(self, observation: Tensor, action: Tensor) -> Tensor:
        """Without an action embedding, the state's features."""
        features = self.features(observation)
        return features if self.head.embedding is None else self.head.embedding(features, action)
