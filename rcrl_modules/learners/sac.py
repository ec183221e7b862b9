"""One update of SAC: augment, encode once, one backward pass for all the losses, targets."""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor, nn
from torchrl.modules import ProbabilisticActor
from torchrl.objectives import LossModule, SoftUpdate

from rcrl_modules.data.augment import random_shift
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.learners.auxiliary import Augmentation, AuxSettings, Views
from rcrl_modules.learners.base import Learner, move_towards, trainable
from rcrl_modules.models.discriminator import PairDiscriminator
from rcrl_modules.models.sac import Critic, SACNetwork, TanhGaussian, join_action
from rcrl_modules.objectives.curl import CURLLoss
from rcrl_modules.objectives.joint import JointLoss
from rcrl_modules.objectives.rcrl import RCRLLoss
from rcrl_modules.objectives.sac import FeatureSACLoss
from rcrl_modules.seeds import own_stream
from rcrl_modules.settings import between


@dataclass(kw_only=True)
class SACSettings:
    """recipes/configs/sac_dmc.yaml explains each."""

    batch_size: int = between(2)
    discount: float = between(0, 1)
    lr: float = between(0)
    initial_temperature: float = between(1e-8)
    temperature_lr: float = between(0)
    critic_tau: float = between(0, 1)
    encoder_tau: float = between(0, 1)
    actor_every: int = between(1)


class SACLearner(Learner):
    network: SACNetwork

    def __init__(
        self,
        network: SACNetwork,
        settings: SACSettings,
        aux: AuxSettings,
        augmentation: Augmentation | None,
        *,
        seed: int,
        device: torch.device,
        compile: bool = False,
        cudagraphs: bool = False,
    ) -> None:
        self._settings = settings
        network.to(device)  # First: SACLoss takes hold of the parameters themselves.
        self._online = nn.Sequential(network.convs, network.trunk)
        self._target = deepcopy(self._online).requires_grad_(False)
        convs = TensorDictModule(network.convs, ["observation"], ["conv_output"])
        encoder = TensorDictSequential(
            convs, TensorDictModule(network.trunk, ["conv_output"], ["features"])
        )
        # The next action comes from the online convolutions, and its value from the target's.
        next_encoder = TensorDictSequential(
            convs, TensorDictModule(self._target, ["observation"], ["features"])
        )
        self._sac = sac = _sac_loss(network, settings, device)
        with own_stream(seed, "auxiliary weights"):
            aux_losses = _aux_losses(network, encoder, aux)
        loss = JointLoss(
            sac,
            aux_losses,
            encoder,
            next_encoder=next_encoder,
            weights=aux.weights,
            gradient_ratio=aux.gradient_ratio,
        ).to(device)
        self._critic_target = SoftUpdate(sac, tau=settings.critic_tau)
        # CURL's query is the critic's own view. Its key needs another, even with no augmentation.
        extra_views = {"key_view": augmentation or random_shift} if aux.uses("curl") else {}
        groups = [
            {"params": trainable(loss, excluding=(sac.log_alpha,)), "lr": settings.lr},
            {"params": [sac.log_alpha], "lr": settings.temperature_lr, "betas": (0.5, 0.999)},
        ]
        super().__init__(
            network,
            loss,
            Views(augmentation, extra_views, seed),
            groups,
            device=device,
            compile=compile,
            cudagraphs=cudagraphs,
        )
        self._steps = {on: self._captured(partial(self._step, on)) for on in (False, True)}

    @torch.no_grad()
    def explore(self, observation: Tensor, *, warming_up: bool) -> Tensor:
        if warming_up:
            return torch.rand(self.network.actions) * 2 - 1
        loc, scale = self.network.actor(self.network.convs(observation[None].to(self.device)))
        return (loc + scale * torch.randn_like(loc)).tanh()[0].cpu()

    def update(self, replay: FrameReplay, progress: float) -> dict[str, Tensor]:
        batch = self.views(replay.sample(self._settings.batch_size))
        out = self._steps[self.updates % self._settings.actor_every == 0](batch)
        self.updates += 1
        return dict(out.items())

    def _step(self, train_actor: bool, batch: TensorDictBase) -> TensorDictBase:
        self._sac.train_actor = train_actor
        out = self._descend(batch)
        if train_actor:
            self._critic_target.step()
            move_towards(self._target, self._online, self._settings.encoder_tau)
        return out


def _sac_loss(network: SACNetwork, settings: SACSettings, device: torch.device) -> FeatureSACLoss:
    actor = ProbabilisticActor(
        TensorDictModule(network.actor, ["conv_output"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=TanhGaussian,
        return_log_prob=True,
    )
    # A list, because SACLoss would initialise its own copies of a single critic again.
    critics = [
        TensorDictModule(
            Critic(network.actions, network.architecture).to(device),
            ["features", "action"],
            ["state_action_value"],
        )
        for _ in range(2)
    ]
    loss = FeatureSACLoss(
        actor,
        critics,
        loss_function="l2",
        alpha_init=settings.initial_temperature,
        target_entropy=-float(network.actions),
    )
    loss.make_value_estimator(gamma=settings.discount, device=device)
    _ = loss.target_entropy  # Becomes a buffer on first use, which must precede any checkpoint.
    return loss


def _aux_losses(
    network: SACNetwork, encoder: TensorDictSequential, aux: AuxSettings
) -> dict[str, LossModule]:
    features = network.architecture.features
    losses: dict[str, LossModule] = {}
    if aux.uses("rcrl"):
        losses["rcrl"] = RCRLLoss(
            PairDiscriminator(features + network.actions, aux.hidden),
            TensorDictModule(join_action, ["features", "action"], ["embedding"]),
            pairing=aux.pairing,
        )
    if aux.uses("curl"):
        losses["curl"] = CURLLoss(encoder, features, augmentation=None, momentum=aux.curl_momentum)
    return losses
