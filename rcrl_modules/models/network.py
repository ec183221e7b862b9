"""What every agent's network has."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from rcrl_modules.encoders import Choice, make_encoder
from rcrl_modules.encoders.general import width_of
from rcrl_modules.envs.spaces import WHOLE, Observation, Spaces

__all__ = ["Network"]


class Network(nn.Module):
    """All that acts and embeds: what a policy file holds. `forward` gives evaluation's action.

    It is built from the task's spaces, the `model.*` settings and the run's choice of encoder.

    Attributes:
        actions: the number of choices, or of an action's dimensions.
        width: of the features, which the RL loss and the auxiliary losses share.
    """

    evaluation_epsilon = 0.0
    renormalises = False
    raw_vectors = False  # Whether a task without images gets no encoder by default.

    def __init__(self, spaces: Spaces, model: Any, encoder: Choice | None = None) -> None:
        super().__init__()
        self.spaces, self.architecture = spaces, model
        self.encoder = make_encoder(encoder, spaces.spec, model, raw_vectors=self.raw_vectors)
        self.width = width_of(self.encoder)
        self.observation_shape = spaces.shapes.get(WHOLE, spaces.shapes)
        self.actions = spaces.actions.count

    def backbone(self) -> nn.Module:
        """From observations to features."""
        return nn.Sequential(OrderedDict(encoder=self.encoder))

    def _backbones(self) -> list[nn.Module]:
        """All that a pre-trained encoder's weights go into."""
        return [self.backbone()]

    def projection(self) -> nn.Module | None:
        """The head's first layer, with `out_features`, if latent prediction may compare there."""
        return None

    def film(self) -> Callable[[TensorDictBase, np.ndarray], np.ndarray]:
        """For one episode: from each step and the picture after it, to the video's frame."""
        return lambda step, picture: picture

    def features(self, observation: Observation) -> Tensor:
        return self.backbone()(observation)

    @property
    def action_embedding(self) -> "ActionEmbedding | None":
        """The vectors for discrete actions, if the network has them."""
        return None

    def embed(self, observation: Observation, action: Tensor) -> Tensor:
        """The state-action embedding. For discrete actions without vectors, the features."""
        return self.join(self.features(observation), action)

    def join(self, features: Tensor, action: Tensor) -> Tensor:
        if not self.spaces.actions.discrete:
            return join_action(features, action)
        return (
            features if self.action_embedding is None else self.action_embedding(features, action)
        )


class ActionEmbedding(nn.Module):
    """The state-action embedding for discrete actions: features times a learned vector for each."""

    def __init__(self, actions: int, features: int) -> None:
        super().__init__()
        # Near 1: from N(1, 1) the discriminator learns several times more slowly.
        self.weight = nn.Parameter(1 + 0.1 * torch.randn(actions, features))

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return features * self.weight.index_select(0, action)


def action_vectors(action: Tensor, batch: torch.Size, width: int) -> Tensor:
    """[*batch, width], from vectors, or one-hot from indices with or without a trailing 1."""
    if action.shape == (*batch, width) and (width > 1 or action.is_floating_point()):
        return action if action.is_floating_point() else action.float()
    if action.shape not in (batch, (*batch, 1)) or action.is_floating_point():
        raise ValueError(
            f"actions must have shape {[*batch, width]}, or be whole numbers of shape {[*batch]}; "
            f"got {action.dtype} of shape {[*action.shape]}"
        )
    vectors = torch.zeros(*batch, width, device=action.device)
    return vectors.scatter_(-1, action.reshape(*batch, 1).long(), 1)


def join_action(features: Tensor, action: Tensor) -> Tensor:
    """The state-action embedding for continuous actions."""
    return torch.cat([features, action], -1)
