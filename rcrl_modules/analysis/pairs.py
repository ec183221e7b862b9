"""How well a representation separates segments, measured on anchors and their positives."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from rcrl_modules.data.diagnosis import separation


def feature_metrics(features: Tensor) -> dict[str, float]:
    """Both fall when features [N, D] collapse.

    The spread is their deviation over their size. The rank is the number of directions that share
    that deviation: the exponential of its entropy (Roy and Vetterli, 2007).
    """
    features = features.cpu().double().nan_to_num(0, 0, 0)
    sizes = torch.linalg.svdvals(features - features.mean(0))
    spread = (sizes.norm() / features.norm().clamp_min(1e-30)).item()
    rank = torch.special.entr(sizes / sizes.sum()).sum().exp().item() if spread > 1e-7 else 0.0
    return {"feature_spread": spread, "feature_rank": rank}


def pair_metrics(pairs: TensorDictBase, x: Tensor, y: Tensor) -> dict[str, float]:
    """Takes `FrameReplay.sample_probe`, and the embeddings of its anchors and their positives."""
    # Anchors are uniform over rows, so a segment is met in proportion to its length.
    self_pair_share = pairs["segment_length"].reciprocal().mean().item()
    lengths = {"segment_length": 1 / self_pair_share, "self_pair_share": self_pair_share}
    return separation(x, y, pairs["segment_id"], pairs["is_self_pair"], None) | lengths
