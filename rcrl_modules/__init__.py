"""Return-based contrastive representation learning (RCRL) for TorchRL.

The names in `__all__` are the public interface. The subpackages' other names serve the recipes
and may change.
"""

from rcrl_modules.data.augment import center_crop, random_crop, random_shift
from rcrl_modules.data.pairs import SegmentPairs
from rcrl_modules.data.segments import SegmentCounter, add_segment_ids, segment_ids
from rcrl_modules.models.discriminator import PairDiscriminator
from rcrl_modules.models.policy import load_policy
from rcrl_modules.objectives.curl import CURLLoss
from rcrl_modules.objectives.joint import JointLoss
from rcrl_modules.objectives.rcrl import RCRLLoss

__all__ = [
    "CURLLoss",
    "JointLoss",
    "PairDiscriminator",
    "RCRLLoss",
    "SegmentCounter",
    "SegmentPairs",
    "add_segment_ids",
    "center_crop",
    "load_policy",
    "random_crop",
    "random_shift",
    "segment_ids",
]
