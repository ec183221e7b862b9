"""SAC: augment, encode once, one backward pass for all the losses, targets."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor
from torchrl.modules import ProbabilisticActor
from torchrl.objectives import SoftUpdate

from rcrl_modules.agents.base import Agent, AgentSettings, Clock
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.envs.spaces import Observation
from rcrl_modules.models.sac import Critic, SACArchitecture, SACNetwork, TanhGaussian
from rcrl_modules.objectives.sac import FeatureSACLoss
from rcrl_modules.objectives.targets import move_towards
from rcrl_modules.settings import setting

if TYPE_CHECKING:
    from rcrl_modules.training.plan import Plan

__all__ = ["SAC"]


class SACAgent(Agent):
    network: SACNetwork
    settings: SAC

    def __init__(self, network: SACNetwork, plan: Plan) -> None:
        super().__init__(network, plan)
        settings, self._backbone = self.settings, network.backbone()
        self._sac = sac = _sac_loss(network, settings, self.device)
        encode = TensorDictModule(network.encoder, ["observation"], ["encoded"])
        trunk = TensorDictModule(network.trunk, ["encoded"], ["features"])
        # The next action comes from the online encoder. The target critics read "features".
        target = TensorDictModule(self._targets, ["observation"], ["features", "target_features"])
        self.join(
            sac,
            TensorDictSequential(encode, trunk),
            TensorDictSequential(encode, target),
            apart={"params": [sac.log_alpha], "lr": settings.temperature_lr, "betas": (0.5, 0.999)},
            lr=settings.lr,
        )
        self._critic_target = SoftUpdate(sac, tau=settings.critic_tau)
        self._steps = {on: self._captured(partial(self._step, on)) for on in (False, True)}

    def explore(self, observations: Observation, clock: Clock) -> Tensor:
        if clock.warming_up:
            return torch.rand(len(observations), self.network.actions) * 2 - 1
        loc, scale = self.network.actor(self.network.encoder(observations))
        return (loc + scale * torch.randn_like(loc)).tanh()

    def update(self, replay: FrameReplay, progress: float) -> TensorDictBase:
        step = self._steps[self.updates % self.settings.actor_every == 0]
        return step(self.sample(replay))

    def _targets(self, observation: Observation) -> tuple[Tensor, Tensor]:
        return (features := self.target(observation)), features

    def _step(self, train_actor: bool, batch: TensorDictBase) -> TensorDictBase:
        self._sac.train_actor = train_actor
        out = self.descend(batch)
        if train_actor:
            self._critic_target.step()
            move_towards(self.target, self._backbone, self.settings.encoder_tau)
        return out


@dataclass(kw_only=True)
class SAC(AgentSettings):
    """For a Box of actions. The defaults are DrQ's; fields left out follow the preset."""

    discrete = False
    Agent = SACAgent
    Network = SACNetwork
    Model = SACArchitecture
    batch_size: int = setting(512, 2)
    lr: float = setting(1e-3, 0)
    initial_temperature: float = setting(0.1, 1e-8)
    temperature_lr: float = setting(1e-4, 0)
    critic_tau: float = setting(0.01, 0, 1)
    encoder_tau: float = setting(0.05, 0, 1)
    actor_every: int = setting(2, 1)  # Updates per step of the actor, temperature and targets.

    def title(self, losses: str, network: SACNetwork, plan: Plan) -> str:
        return losses or "Pixel SAC" if network.spaces.has_images else f"State {losses or 'SAC'}"


def _sac_loss(network: SACNetwork, settings: SAC, device: torch.device) -> FeatureSACLoss:
    actor = ProbabilisticActor(
        TensorDictModule(network.actor, ["encoded"], ["loc", "scale"]),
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
