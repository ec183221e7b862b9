"""Models of how features change with an action, for latent prediction."""

import torch
from torch import Tensor, nn


def renormalise(features: Tensor) -> Tensor:
    """Stretches each row of [B, D] to [0, 1], as SPR does."""
    low, high = features.amin(-1, keepdim=True), features.amax(-1, keepdim=True)
    return (features - low) / (high - low).clamp_min(1e-5)


class MapTransition(nn.Module):
    """SPR's two 3x3 convolutions on a map and planes of the action.

    Like a flat model it takes the features joined with the action, and gives their change.
    """

    def __init__(
        self, shape: torch.Size, actions: int, *, channels_last: bool, stretch: bool
    ) -> None:
        super().__init__()
        self.shape, self.channels_last, self.stretch = shape, channels_last, stretch
        channels = shape[-1 if channels_last else 0]
        self.layers = nn.Sequential(
            nn.Conv2d(channels + actions, channels, 3, padding=1),
            nn.ReLU(),
            nn.BatchNorm2d(channels),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.ReLU(),
        )

    def forward(self, joined: Tensor) -> Tensor:
        features, action = joined.tensor_split([self.shape.numel()], -1)
        x = features.unflatten(1, self.shape)
        x = x.movedim(-1, 1) if self.channels_last else x
        x = self.layers(torch.cat([x, action[..., None, None].expand(-1, -1, *x.shape[2:])], 1))
        x = (x.movedim(1, -1) if self.channels_last else x).flatten(1)
        return (renormalise(x) if self.stretch else x) - features
