"""Rainbow's networks: noisy layers and the dueling distributional head."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from rcrl_kernels._products import linear
from rcrl_modules.encoders import NAMES, Choice
from rcrl_modules.envs.spaces import Observation, Spaces
from rcrl_modules.models.network import ActionEmbedding, Network
from rcrl_modules.models.precision import in_float32
from rcrl_modules.models.transition import renormalise
from rcrl_modules.settings import setting

DEFAULT_LIMIT = 10.0


@dataclass(kw_only=True)
class RainbowArchitecture:
    convs: str = setting("data_efficient", choices=NAMES)  # The encoder of images.
    action_embedding: bool = False  # The advantages read features x a learned vector per action.
    renormalise: bool = False  # Stretches each row's features to [0, 1], as SPR does.
    hidden: int = setting(256, 1)  # Of the noisy layer in each stream.
    atoms: int = setting(51, 2)
    # The atoms span [-value_limit, value_limit]. null: from the returns of the warm-up.
    value_limit: float | None = setting(DEFAULT_LIMIT, 1e-3)
    noise_scale: float = setting(0.1, 0)
    evaluation_epsilon: float = setting(0.001, 0, 1)


class NoisyLinear(nn.Module):
    """Factorised Gaussian noise (Fortunato et al., 2018), which stays until it is redrawn.

    Noise follows `training` alone. TorchRL's layer also follows the exploration mode, which
    losses switch off, and then sigma gets no gradient.
    """

    noise_in: Tensor
    noise_out: Tensor
    built: tuple[Tensor, Tensor] | None = None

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
        if self.built is not None:
            return self.built
        if not self.training:
            return self.weight, self.bias
        noise = self.noise_out[:, None] * self.noise_in
        return (
            self.weight.addcmul(self.weight_sigma, noise),
            self.bias.addcmul(self.bias_sigma, self.noise_out),
        )

    def forward(self, x: Tensor) -> Tensor:
        if self.training and len(x) < 20 and self.built is None:
            # For the few rows of acting, a second product is cheaper than building the weights.
            noisy = linear(x * self.noise_in, self.weight_sigma, self.bias_sigma)
            return linear(x, self.weight, self.bias).addcmul(noisy, self.noise_out)
        return linear(x, *self.weight_and_bias())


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
        limit = architecture.value_limit or DEFAULT_LIMIT
        self.register_buffer("support", torch.linspace(-limit, limit, atoms))

    def forward(self, features: Tensor) -> Tensor:
        for_value, for_advantage = self.value_hidden(features).relu_(), self._hidden(features)
        with in_float32(features):
            value, advantage = self.value_out(for_value.float()), self._out(for_advantage.float())
        return advantage + (value - advantage.mean(1))[:, None]

    def best_action(self, features: Tensor) -> Tensor:
        return (self(features).softmax(-1) * self.support).sum(-1).argmax(-1)

    @contextmanager
    def building_once(self) -> Iterator[None]:
        """The passes within share their noisy weights."""
        try:
            for layer in self._layers():
                layer.built = layer.weight_and_bias()
            yield
        finally:
            for layer in self._layers():
                layer.built = None

    @torch.no_grad()
    def redraw_noise(self) -> None:
        buffers = [noise for layer in self._layers() for noise in (layer.noise_in, layer.noise_out)]
        sizes = [len(buffer) for buffer in buffers]
        normal = torch.randn(sum(sizes), device=self.support.device)
        torch.split_with_sizes_copy(normal.abs().sqrt().copysign(normal), sizes, out=buffers)

    def _layers(self) -> list[NoisyLinear]:
        return [self.value_hidden, self.value_out, self.advantage_hidden, self.advantage_out]

    def _hidden(self, features: Tensor) -> Tensor:
        if self.embedding is None:
            return self.advantage_hidden(features).relu_()
        pairs = self.embedding.weight[:, None] * features  # [actions, B, D]
        return self.advantage_hidden(pairs.flatten(0, 1)).relu_().unflatten(0, pairs.shape[:2])

    def _out(self, hidden: Tensor) -> Tensor:
        atoms, layer = len(self.support), self.advantage_out
        if self.embedding is None:
            return layer(hidden).unflatten(1, (-1, atoms))

        def each(weight: Tensor, bias: Tensor, x: Tensor) -> Tensor:
            return bias.view(-1, atoms, 1).baddbmm(weight.unflatten(0, (-1, atoms)), x.mT)

        if layer.training and hidden.shape[1] == 1:  # As in `NoisyLinear`.
            noisy = each(layer.weight_sigma, layer.bias_sigma, hidden * layer.noise_in)
            out = each(layer.weight, layer.bias, hidden) + noisy * layer.noise_out.view_as(noisy)
        else:
            out = each(*layer.weight_and_bias(), hidden)
        return out.permute(2, 0, 1).contiguous()


class RainbowNetwork(Network):
    """In eval mode it has no noise."""

    def __init__(
        self, spaces: Spaces, architecture: RainbowArchitecture, encoder: Choice | None = None
    ) -> None:
        super().__init__(spaces, architecture, encoder)
        self.evaluation_epsilon = architecture.evaluation_epsilon
        self.renormalises = architecture.renormalise
        self.head = DuelingHead(self.width, self.actions, architecture)

    def backbone(self) -> nn.Module:
        layers = super().backbone()
        if self.renormalises:
            layers.add_module("renormalise", _Renormalise())
        return layers

    def projection(self) -> nn.Module:
        return _FirstLayers(self.head)

    @property
    def action_embedding(self) -> ActionEmbedding | None:
        return self.head.embedding

    def forward(self, observation: Observation) -> Tensor:
        """The greedy action, [B]."""
        features = self.encoder(observation)
        return self.head.best_action(renormalise(features) if self.renormalises else features)


class _Renormalise(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return renormalise(features)


class _FirstLayers(nn.Module):
    """Of both streams, without noise."""

    def __init__(self, head: DuelingHead) -> None:
        super().__init__()
        self.layers = nn.ModuleList([head.value_hidden, head.advantage_hidden])
        self.out_features = 2 * len(head.value_hidden.bias)

    def forward(self, features: Tensor) -> Tensor:
        layers = cast(list[NoisyLinear], self.layers)
        return torch.cat([linear(features, layer.weight, layer.bias) for layer in layers], -1)
