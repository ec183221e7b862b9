"""How well a representation separates segments, measured on anchors and their positives."""

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn.functional import normalize


def auc(positive: Tensor, negative: Tensor) -> float:
    """The chance that a positive outscores a negative, with ties as half. NaN if one is empty."""
    ordered = negative.sort().values
    below = torch.searchsorted(ordered, positive) + torch.searchsorted(
        ordered, positive, right=True
    )
    return (below.double().mean() / 2 / len(negative)).item()


def pair_masks(pairs: TensorDictBase) -> tuple[Tensor, Tensor]:
    """The positives and the negatives among all pairs of `FrameReplay.sample_probe`.

    A step paired with itself is too easy, and is left out.
    """
    is_negative = pairs["segment_id"][:, None] != pairs["positive", "segment_id"]
    return torch.diag(~pairs["is_self_pair"]), is_negative


def pair_metrics(pairs: TensorDictBase, x: Tensor, y: Tensor) -> dict[str, float]:
    """`x` and `y` are the embeddings of the anchors and of their positives."""
    is_positive, is_negative = pair_masks(pairs)
    cosine = normalize(x) @ normalize(y).T
    # Anchors are uniform over rows, so a segment is met in proportion to its length.
    self_pair_share = pairs["segment_length"].reciprocal().mean().item()
    return {
        "cosine_positive": cosine[is_positive].mean().item(),
        "cosine_negative": cosine[is_negative].mean().item(),
        "segment_length": 1 / self_pair_share,
        "self_pair_share": self_pair_share,
    }
