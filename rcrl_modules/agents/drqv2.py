"""DrQ-v2 (Yarats et al., 2021): DDPG with two critics, and noise that falls on a schedule."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor
from torchrl.objectives import LossModule

from rcrl_modules.agents.base import Agent, AgentSettings, Clock
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.envs.spaces import Observation
from rcrl_modules.models.sac import Actor, Critics, SACArchitecture, SACNetwork
from rcrl_modules.objectives.targets import move_towards
from rcrl_modules.settings import setting

if TYPE_CHECKING:
    from rcrl_modules.training.plan import Plan


class DDPGLoss(LossModule):
    """The caller sets `noise`. The actor is SAC's, of which it reads the mean alone."""

    noise: Tensor

    def __init__(self, network: SACNetwork, settings: DrQV2) -> None:
        super().__init__()
        self.actor: Actor = network.actor
        self.critics = Critics(network.actions, network.architecture)
        self.target_critics = deepcopy(self.critics).requires_grad_(False)
        self.register_buffer("noise", torch.zeros(()))
        self.discount, self.noise_clip = settings.discount, settings.noise_clip
        has_trunk = network.architecture.actor_trunk
        self.actor_keys = ("encoded", "encoded") if has_trunk else ("features", "target_features")
        self.in_keys = ["features", self.actor_keys[0], ("next", "target_features")]
        self.out_keys = ["loss_qvalue", "loss_actor"]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        features, after = tensordict["features"], tensordict["next"]
        with torch.no_grad():
            action = self._action(after[self.actor_keys[1]])
            later = self.target_critics(after["target_features"], action).amin(0)
            discount = self.discount ** tensordict["steps_to_next_obs"] * ~after["terminated"]
            tensordict.set("value_target", target := after["reward"][:, 0] + discount[:, 0] * later)
        errors = self.critics(features, tensordict["action"]) - target
        action = self._action(tensordict[self.actor_keys[0]].detach())
        value = self.critics(features.detach(), action, frozen=True).amin(0)
        return TensorDict(loss_qvalue=errors.square().sum(0).mean(), loss_actor=-value.mean())

    def _action(self, x: Tensor) -> Tensor:
        mean = self.actor(x)[0].tanh()
        noise = (self.noise * torch.randn_like(mean)).clamp(-self.noise_clip, self.noise_clip)
        return mean + ((mean + noise).clamp(-1, 1) - mean).detach()  # A bound passes gradients on.


class DrQV2Agent(Agent):
    network: SACNetwork
    settings: DrQV2

    def __init__(self, network: SACNetwork, plan: Plan) -> None:
        super().__init__(network, plan)
        self._ddpg = DDPGLoss(network, self.settings)
        # The target's convolutions are the online ones, so "next" takes one pass.
        encode = TensorDictModule(network.encoder, ["observation"], ["encoded"])
        trunks = {"features": network.trunk, "target_features": self.target.trunk}
        encoders = (
            TensorDictSequential(encode, TensorDictModule(trunk, ["encoded"], [key]))
            for key, trunk in trunks.items()
        )
        self.join(self._ddpg, *encoders, lr=self.settings.lr)
        self._step = self._captured(self._descend)

    def noise(self, agent_steps: int) -> float:
        done = min(agent_steps / self.settings.noise_steps, 1)
        return self.settings.first_noise * (1 - done) + self.settings.last_noise * done

    def explore(self, observations: Observation, clock: Clock) -> Tensor:
        if clock.warming_up:
            return torch.rand(len(observations), self.network.actions) * 2 - 1
        mean = self.network(observations)
        return (mean + self.noise(clock.agent_steps) * torch.randn_like(mean)).clamp(-1, 1)

    def learn(self, replay: FrameReplay, clock: Clock) -> list[dict[str, Tensor]]:
        self._ddpg.noise.fill_(self.noise(clock.agent_steps))
        return super().learn(replay, clock)

    def update(self, replay: FrameReplay, progress: float) -> TensorDictBase:
        return self._step(self.sample(replay))

    def _descend(self, batch: TensorDictBase) -> TensorDictBase:
        out, tau = self.descend(batch), self.settings.critic_tau
        move_towards(self._ddpg.target_critics, self._ddpg.critics, tau)
        move_towards(self.target.get_submodule("trunk"), self.network.trunk, tau)
        move_towards(self.target.get_submodule("encoder"), self.network.encoder, 1.0)
        return out


@dataclass(kw_only=True)
class DrQV2(AgentSettings):
    """For a Box of actions. The defaults are those of facebookresearch/drqv2 on its easy tasks."""

    _title = "DrQ-v2"
    discrete = False
    Agent = DrQV2Agent
    Network = SACNetwork
    Model = SACArchitecture
    batch_size: int = setting(256, 2)
    lr: float = setting(1e-4, 0)
    critic_tau: float = setting(0.01, 0, 1)
    # The deviation of the actions' noise goes from the first to the last, over `noise_steps`.
    first_noise: float = setting(1.0, 0)
    last_noise: float = setting(0.1, 0)
    noise_steps: int = setting(100_000, 1)  # Agent steps. The reference's harder tasks take 500k.
    noise_clip: float = setting(0.3, 0)  # In updates, and not when acting.
