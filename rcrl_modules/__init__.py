"""Return-based contrastive representation learning (RCRL) for TorchRL.

The names in `__all__` are the public interface, with those of `rcrl_modules.tabular`. The other
subpackages serve the recipes and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import torchrl  # noqa: F401  Its import of Triton crashes if dm_control has loaded Mesa's EGL.

if TYPE_CHECKING:
    from rcrl_modules.agents.base import Agent, AgentSettings
    from rcrl_modules.agents.rainbow import Rainbow
    from rcrl_modules.agents.sac import SAC
    from rcrl_modules.api import train
    from rcrl_modules.data.augment import center_crop, random_crop, random_shift
    from rcrl_modules.data.diagnosis import diagnose_pairs
    from rcrl_modules.data.pairs import SegmentPairs
    from rcrl_modules.data.positives import draw_positives
    from rcrl_modules.data.returns import binned_returns
    from rcrl_modules.data.segments import SegmentCounter, add_segment_ids, segment_ids
    from rcrl_modules.models.discriminator import PairDiscriminator
    from rcrl_modules.models.network import Network
    from rcrl_modules.objectives.curl import CURLLoss
    from rcrl_modules.objectives.joint import JointLoss
    from rcrl_modules.objectives.rcrl import RCRLLoss
    from rcrl_modules.objectives.spr import SPRLoss
    from rcrl_modules.objectives.z_learning import ZLearningLoss
    from rcrl_modules.offline.pretrain import pretrain
    from rcrl_modules.policy import load_policy
    from rcrl_modules.protocols import Auxiliary, Host, Needs

__all__ = [
    "SAC",
    "Agent",
    "AgentSettings",
    "Auxiliary",
    "CURLLoss",
    "Host",
    "JointLoss",
    "Needs",
    "Network",
    "PairDiscriminator",
    "RCRLLoss",
    "Rainbow",
    "SPRLoss",
    "SegmentCounter",
    "SegmentPairs",
    "ZLearningLoss",
    "add_segment_ids",
    "binned_returns",
    "center_crop",
    "diagnose_pairs",
    "draw_positives",
    "load_policy",
    "pretrain",
    "random_crop",
    "random_shift",
    "segment_ids",
    "train",
]

# Loaded on first use, because `torchrl.envs` imports MuJoCo wherever that is installed.
_HOMES = {
    "Agent": "agents.base",
    "AgentSettings": "agents.base",
    "Auxiliary": "protocols",
    "CURLLoss": "objectives.curl",
    "Host": "protocols",
    "JointLoss": "objectives.joint",
    "Needs": "protocols",
    "Network": "models.network",
    "PairDiscriminator": "models.discriminator",
    "RCRLLoss": "objectives.rcrl",
    "Rainbow": "agents.rainbow",
    "SAC": "agents.sac",
    "SPRLoss": "objectives.spr",
    "SegmentCounter": "data.segments",
    "SegmentPairs": "data.pairs",
    "ZLearningLoss": "objectives.z_learning",
    "add_segment_ids": "data.segments",
    "binned_returns": "data.returns",
    "center_crop": "data.augment",
    "diagnose_pairs": "data.diagnosis",
    "draw_positives": "data.positives",
    "load_policy": "policy",
    "pretrain": "offline.pretrain",
    "random_crop": "data.augment",
    "random_shift": "data.augment",
    "segment_ids": "data.segments",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
