"""How well a representation separates segments, measured on anchors and their positives."""

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn.functional import normalize

from rcrl_modules.models.discriminator import PairDiscriminator
from rcrl_modules.models.policy import Network

__all__: list[str] = []


def auc(positive: Tensor, negative: Tensor) -> float:
    """The chance that a positive outscores a negative, with ties as half. NaN if one is empty."""
    ordered = negative.sort().values
    below = torch.searchsorted(ordered, positive) + torch.searchsorted(
        ordered, positive, right=True
    )
    return (below.double().mean() / 2 / len(negative)).item()


@torch.no_grad()
def pair_metrics(
    probe: TensorDictBase, network: Network, discriminator: PairDiscriminator | None
) -> dict[str, float]:
    """Takes `FrameReplay.sample_probe`. A step paired with itself is too easy, and is left out."""
    x, y = (
        network.embed(rows["observation"], rows["action"]) for rows in (probe, probe["positive"])
    )
    is_positive = torch.diag(~probe["is_self_pair"])
    is_negative = probe["segment_id"][:, None] != probe["positive", "segment_id"]
    cosine = normalize(x) @ normalize(y).T
    # Anchors are uniform over rows, so a segment is met in proportion to its length.
    self_pair_share = probe["segment_length"].reciprocal().mean().item()
    metrics = {
        "cosine_positive": cosine[is_positive].mean().item(),
        "cosine_negative": cosine[is_negative].mean().item(),
        "segment_length": 1 / self_pair_share,
        "self_pair_share": self_pair_share,
    }
    if discriminator is not None:
        scores = discriminator(x, y)
        metrics["discriminator_auc"] = auc(scores[is_positive], scores[is_negative])
    return metrics
