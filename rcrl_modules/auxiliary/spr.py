"""Latent prediction: the features and the next actions foretell later features and rewards."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from rcrl_modules.models.transition import MapTransition
from rcrl_modules.objectives.spr import DISTANCES, SPRLoss
from rcrl_modules.protocols import Auxiliary, Host, Needs
from rcrl_modules.settings import setting

MOST_STEPS = 5  # SPR's own. One target at the end of Atari's 20 steps would say little.


@dataclass(kw_only=True)
class SPR(Auxiliary):
    # null: replay.n_step, up to 5. At replay.n_step, the RL loss's target features serve. Any
    # other number compares every step, for a pass of the target encoder each.
    steps: int | None = setting(None, 1)
    distance: str = setting("cosine", choices=DISTANCES)
    reward_weight: float = setting(1.0, 0)  # 0: no reward head.
    hidden: int = setting(256, 1)
    # SPR's own form: convolutions on the features' map, if they are one, and a comparison after
    # Rainbow's first layer and a linear predictor.
    spatial: bool = False

    def needs(self) -> Needs:
        return Needs(future_steps=self._steps, target=["future" if self._every_step else "next"])

    def build(self, host: Host) -> SPRLoss:
        return SPRLoss(
            host.features,
            host.actions,
            steps=self._steps,
            every_step=self._every_step,
            hidden_features=self.hidden,
            distance=self.distance,
            reward_weight=self.reward_weight,
            **(_spatial_parts(host) if self.spatial else {}),
        )

    def _suit(self, run: Any) -> None:
        self._steps = self.steps or min(run.replay.n_step, MOST_STEPS)
        self._every_step = self._steps != run.replay.n_step

    def _column(self, key: str) -> str:
        return key


def _spatial_parts(host: Host) -> dict[str, Any]:
    network, parts = host._network, dict[str, Any]()
    if len(shape := network.encoder.out_shape) == 3 and shape.numel() == host.features:
        last = getattr(network.encoder, "channels_last", False)
        parts["transition"] = MapTransition(
            shape, host.actions, channels_last=last, stretch=network.renormalises
        )
    if (projection := network.projection()) is not None:
        width = projection.out_features
        parts |= {"projection": projection, "predictor": nn.Linear(width, width)}
    return parts
