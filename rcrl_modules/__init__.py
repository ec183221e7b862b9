"""Return-based contrastive representation learning (RCRL) for TorchRL.

The names in `__all__` are the public interface, with those of `rcrl_modules.tabular`. The other
subpackages serve the recipes and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import torchrl  # noqa: F401  Its import of Triton crashes if dm_control has loaded Mesa's EGL.

if TYPE_CHECKING:
    from rcrl_modules.data.augment import center_crop, random_crop, random_shift
    from rcrl_modules.data.pairs import SegmentPairs
    from rcrl_modules.data.returns import binned_returns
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
    "binned_returns",
    "center_crop",
    "load_policy",
    "random_crop",
    "random_shift",
    "segment_ids",
]

# Loaded on first use, because `torchrl.envs` imports MuJoCo wherever that is installed.
_HOMES = {
    "CURLLoss": "objectives.curl",
    "JointLoss": "objectives.joint",
    "PairDiscriminator": "models.discriminator",
    "RCRLLoss": "objectives.rcrl",
    "SegmentCounter": "data.segments",
    "SegmentPairs": "data.pairs",
    "add_segment_ids": "data.segments",
    "binned_returns": "data.returns",
    "center_crop": "data.augment",
    "load_policy": "models.policy",
    "random_crop": "data.augment",
    "random_shift": "data.augment",
    "segment_ids": "data.segments",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
