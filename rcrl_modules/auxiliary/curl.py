"""CURL: matches two augmented views of each image."""

from dataclasses import dataclass

import torch
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torch.nn.functional import pad

from rcrl_modules.checks import SettingError
from rcrl_modules.data.augment import random_crop
from rcrl_modules.objectives.curl import CURLLoss
from rcrl_modules.protocols import Auxiliary, Host, Needs
from rcrl_modules.settings import setting

LIGHT_GAMES = ("pong", "boxing", "private_eye", "freeway")


@dataclass(kw_only=True)
class CURL(Auxiliary):
    # null: CURL's own, which is 0.01 on LIGHT_GAMES and 1 elsewhere.
    weight: float | None = setting(1.0, 0)  # type: ignore[assignment]
    # The share of the key encoder that each update keeps: the reference's 0.95 every second one.
    momentum: float = setting(0.975, 0, 1)
    form: str = setting("control", choices=("control", "atari"))  # Which reference to follow.

    def needs(self) -> Needs:
        if self.form == "control":  # The query is the critic's own view.
            return Needs(views={"key_view": None})
        views = dict.fromkeys(("query_view", "key_view"), atari_view)
        return Needs(views=views, online=["query_view"])

    def build(self, host: Host) -> CURLLoss:
        encoder = TensorDictModule(host.encoder, ["observation"], ["features"])
        if self.form == "control":
            return CURLLoss(encoder, host.features, augmentation=None, momentum=self.momentum)
        if host.observation_spec.shape[1:] != (84, 84):
            raise SettingError("aux.curl.form=atari needs one image of 84x84")
        loss = CURLLoss(
            encoder,
            host.features,
            augmentation=None,
            head=_atari_head(host.features),
            head_features=128,
            momentum=self.momentum,
            logit_scale=0.1,  # As in aravindsrinivas/curl_rainbow.
        )
        loss.set_keys(query=("query_view", "features"))
        return loss

    def _weight_on(self, task: str) -> float:
        # Not in the stored settings, which reports compare across games.
        return (0.01 if task in LIGHT_GAMES else 1.0) if self.weight is None else self.weight


def atari_view(images: Tensor, *, generator: torch.Generator) -> Tensor:
    """Crop to 80, repeat the edge by 4, crop to 84."""
    padded = pad(random_crop(images, 80, generator=generator), (4,) * 4, mode="replicate")
    return random_crop(padded, 84, generator=generator)


def _atari_head(features: int) -> nn.Module:
    first, second = nn.Linear(features, 256), nn.Linear(256, 128)
    # The reference's start. PyTorch's gives a gradient so large that the clip shrinks Rainbow's.
    for layer in (first, second):
        nn.init.uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(first, nn.LayerNorm(256), nn.ReLU(), second, nn.LayerNorm(128))
