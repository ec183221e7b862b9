"""How well a representation separates segments, measured on anchors and their positives."""

from tensordict import TensorDictBase
from torch import Tensor

from rcrl_modules.data.diagnosis import separation


def pair_metrics(pairs: TensorDictBase, x: Tensor, y: Tensor) -> dict[str, float]:
    """Takes `FrameReplay.sample_probe`, and the embeddings of its anchors and their positives."""
    # Anchors are uniform over rows, so a segment is met in proportion to its length.
    self_pair_share = pairs["segment_length"].reciprocal().mean().item()
    lengths = {"segment_length": 1 / self_pair_share, "self_pair_share": self_pair_share}
    return separation(x, y, pairs["segment_id"], pairs["is_self_pair"], None) | lengths
