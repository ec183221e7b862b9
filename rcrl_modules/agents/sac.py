"""SAC: augment, encode once, one backward pass for all the losses, targets."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor

from rcrl_modules.agents.base import Agent, AgentSettings, Clock
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.envs.spaces import Observation
from rcrl_modules.models.sac import Critics, SACArchitecture, SACNetwork
from rcrl_modules.objectives.sac import TWINS, FeatureSACLoss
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
        settings, model, self._backbone = self.settings, network.architecture, network.backbone()
        encoder = next_encoder = None
        if model.actor_trunk:  # The actor then reads the online encoder's output, also for "next".
            encode = TensorDictModule(network.encoder, ["observation"], ["encoded"])
            trunk = TensorDictModule(network.trunk, ["encoded"], ["features"])
            target = TensorDictModule(self.target, ["observation"], ["target_features"])
            encoder, next_encoder = (TensorDictSequential(encode, x) for x in (trunk, target))
        self._sac = sac = FeatureSACLoss(
            network.actor,
            Critics(network.actions, model),
            ("encoded", "encoded") if model.actor_trunk else ("features", "target_features"),
            discount=settings.discount,
            temperature=settings.initial_temperature,
            reward_scale=settings.reward_scale,
            twins=settings.twins,
        ).to(self.device)
        self.join(
            sac,
            encoder,
            next_encoder,
            apart={"params": [sac.log_alpha], "lr": settings.temperature_lr, "betas": (0.5, 0.999)},
            lr=settings.lr,
        )
        self._steps = {on: self._captured(partial(self._step, on)) for on in (False, True)}

    def explore(self, observations: Observation, clock: Clock) -> Tensor:
        if clock.warming_up:
            return torch.rand(len(observations), self.network.actions) * 2 - 1
        loc, scale = self.network.gaussian(observations)
        return (loc + scale * torch.randn_like(loc)).tanh()

    def update(self, replay: FrameReplay, progress: float) -> TensorDictBase:
        step = self._steps[self.updates % self.settings.actor_every == 0]
        return step(self.sample(replay))

    def _step(self, train_actor: bool, batch: TensorDictBase) -> TensorDictBase:
        self._sac.train_actor = train_actor
        out = self.descend(batch)
        if train_actor:
            move_towards(self._sac.target_critics, self._sac.critics, self.settings.critic_tau)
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
    reward_scale: float = setting(1.0, 1e-8)  # Small values are quicker for critics to reach.
    # Of the two critics' values. The minimum guards against overestimates, and shuns the unknown.
    twins: str = setting("min", choices=tuple(TWINS))
    initial_temperature: float = setting(0.1, 1e-8)
    temperature_lr: float = setting(1e-4, 0)
    critic_tau: float = setting(0.01, 0, 1)
    encoder_tau: float = setting(0.05, 0, 1)
    actor_every: int = setting(2, 1)  # Updates per step of the actor, temperature and targets.

    def title(self, losses: str, network: SACNetwork, plan: Plan) -> str:
        if type(self) is not SAC:
            return super().title(losses, network, plan)
        return losses or "Pixel SAC" if network.spaces.has_images else f"State {losses or 'SAC'}"
