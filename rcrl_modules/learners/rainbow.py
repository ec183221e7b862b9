"""One update of Rainbow: sample by priority, encode once, one backward pass, new priorities."""

from copy import deepcopy
from dataclasses import dataclass

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor, nn
from torch.nn.functional import pad
from torchrl.objectives import LossModule

from rcrl_modules.data.augment import random_crop
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.learners.auxiliary import Augmentation, AuxSettings, Views
from rcrl_modules.learners.base import Learner, move_towards, trainable
from rcrl_modules.models.discriminator import PairDiscriminator
from rcrl_modules.models.rainbow import ActionEmbedding, RainbowNetwork
from rcrl_modules.objectives.curl import CURLLoss
from rcrl_modules.objectives.joint import JointLoss
from rcrl_modules.objectives.rainbow import RainbowLoss
from rcrl_modules.objectives.rcrl import RCRLLoss
from rcrl_modules.seeds import own_stream
from rcrl_modules.settings import between


@dataclass(kw_only=True)
class RainbowSettings:
    """recipes/configs/rainbow_atari.yaml explains each."""

    batch_size: int = between(2)
    discount: float = between(0, 1)
    lr: float = between(0)
    adam_eps: float = between(1e-12)
    max_gradient_norm: float = between(0)
    target_every: int = between(1)
    priority_exponent: float = between(0, 1)
    initial_beta: float = between(0, 1)


class RainbowLearner(Learner):
    network: RainbowNetwork

    def __init__(
        self,
        network: RainbowNetwork,
        settings: RainbowSettings,
        aux: AuxSettings,
        augmentation: Augmentation | None,
        *,
        seed: int,
        device: torch.device,
        compile: bool = False,
        cudagraphs: bool = False,
    ) -> None:
        self._settings = settings
        self._target_convs = deepcopy(network.convs).requires_grad_(False)
        encoder = TensorDictSequential(
            TensorDictModule(network.convs.prepare, ["observation"], ["prepared"]),
            TensorDictModule(network.convs, ["prepared"], ["features"]),
        )
        # The online network picks the next action, and the target network values it.
        next_encoder = TensorDictSequential(
            *encoder, TensorDictModule(self._target_convs, ["prepared"], ["target_features"])
        )
        self._rainbow = RainbowLoss(network.head, settings.discount)
        with own_stream(seed, "auxiliary weights"):
            aux_losses = _aux_losses(network, encoder, aux)
        loss = JointLoss(
            self._rainbow,
            aux_losses,
            encoder,
            next_encoder=next_encoder,
            weights=aux.weights,
            gradient_ratio=aux.gradient_ratio,
        ).to(device)
        extra_views = ("query_view", "key_view") if aux.uses("curl") else ()
        super().__init__(
            network,
            loss,
            Views(augmentation, dict.fromkeys(extra_views, curl_view), seed),
            [{"params": trainable(loss)}],
            device=device,
            compile=compile,
            cudagraphs=cudagraphs,
            lr=settings.lr,
            eps=settings.adam_eps,
        )
        self._gradient_step = self._captured(self._step)

    @torch.no_grad()
    def explore(self, observation: Tensor, *, warming_up: bool) -> Tensor:
        self.network.head.redraw_noise()
        return self.network(observation[None].to(self.device))[0].cpu()

    def update(self, replay: FrameReplay, progress: float) -> dict[str, Tensor]:
        beta = self._settings.initial_beta
        replay.buffer.sampler.beta = beta + (1 - beta) * progress
        batch = self.views(replay.sample(self._settings.batch_size))
        out = dict(self._gradient_step(batch).items())
        # The sampler would refuse a non-finite loss before the loop could name the term.
        priority = out.pop("td_error")
        replay.buffer.update_priority(batch["index"], priority.nan_to_num(1.0, 1.0))
        self.updates += 1
        if self.updates % self._settings.target_every == 0:
            move_towards(self._target_convs, self.network.convs, 1.0)
            move_towards(self._rainbow.target_head, self.network.head, 1.0)
        return out

    def _step(self, batch: TensorDictBase) -> TensorDictBase:
        self._rainbow.target_head.redraw_noise()
        out = self._descend(batch, self._settings.max_gradient_norm)
        return out.set("td_error", batch["td_error"])


def curl_view(images: Tensor, *, generator: torch.Generator) -> Tensor:
    """CURL's Atari augmentation: crop to 80, repeat the edge by 4, crop to 84."""
    padded = pad(random_crop(images, 80, generator=generator), (4,) * 4, mode="replicate")
    return random_crop(padded, 84, generator=generator)


def _curl_head(features: int) -> nn.Module:
    first, second = nn.Linear(features, 256), nn.Linear(256, 128)
    # The reference's start. PyTorch's gives a gradient so large that the clip shrinks Rainbow's.
    for layer in (first, second):
        nn.init.uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(first, nn.LayerNorm(256), nn.ReLU(), second, nn.LayerNorm(128))


def _aux_losses(
    network: RainbowNetwork, encoder: TensorDictSequential, aux: AuxSettings
) -> dict[str, LossModule]:
    features = network.convs.out_features
    losses: dict[str, LossModule] = {}
    if aux.uses("rcrl"):
        # A network without an action embedding lends RCRL only its convolutions.
        embedding = network.head.embedding or ActionEmbedding(network.actions, features)
        losses["rcrl"] = RCRLLoss(
            PairDiscriminator(features, aux.hidden),
            TensorDictModule(embedding, ["features", "action"], ["embedding"]),
            pairing=aux.pairing,
        )
    if aux.uses("curl"):
        losses["curl"] = CURLLoss(
            encoder,
            features,
            augmentation=None,
            head=_curl_head(features),
            head_features=128,
            momentum=aux.curl_momentum,
            logit_scale=0.1,  # As in aravindsrinivas/curl_rainbow.
        )
        losses["curl"].set_keys(query=("query_view", "features"))
    return losses
