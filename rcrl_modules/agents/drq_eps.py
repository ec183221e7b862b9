"""DrQ(eps) (Kostrikov et al., 2020; Agarwal et al., 2021): dueling double DQN, epsilon-greedy."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn
from torch.nn.functional import huber_loss
from torchrl.objectives import LossModule

from rcrl_kernels._products import Linear
from rcrl_modules.agents.base import Agent, AgentSettings, Clock
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.encoders import Choice, ModelSettings
from rcrl_modules.envs.spaces import Observation, Spaces
from rcrl_modules.models.network import Network
from rcrl_modules.models.precision import in_float32
from rcrl_modules.objectives.targets import move_towards
from rcrl_modules.settings import setting

if TYPE_CHECKING:
    from rcrl_modules.training.plan import Plan


@dataclass(kw_only=True)
class DuelingArchitecture(ModelSettings):
    hidden: int = setting(512, 1)  # Of the one layer that both streams read.


class DuelingValues(nn.Module):
    def __init__(self, features: int, hidden: int, actions: int) -> None:
        super().__init__()
        self.hidden, self.out = Linear(features, hidden), nn.Linear(hidden, 1 + actions)

    def forward(self, features: Tensor) -> Tensor:
        x = self.hidden(features).relu()
        with in_float32(x):
            out = self.out(x.float())
        return out[:, :1] + out[:, 1:] - out[:, 1:].mean(1, keepdim=True)


class DuelingNetwork(Network):
    evaluation_epsilon = 0.001

    def __init__(self, spaces: Spaces, model: DuelingArchitecture, encoder: Choice | None) -> None:
        super().__init__(spaces, model, encoder)
        self.head = DuelingValues(self.width, model.hidden, self.actions)

    def forward(self, observation: Observation) -> Tensor:
        return self.head(self.encoder(observation)).argmax(-1)


class DoubleQLoss(LossModule):
    def __init__(self, head: DuelingValues, discount: float) -> None:
        super().__init__()
        self.head, self.target_head = head, deepcopy(head).requires_grad_(False)
        self.discount, self.out_keys = discount, ["loss_qvalue"]
        self.in_keys = ["features", ("next", "features"), ("next", "target_features")]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        after = tensordict["next"]
        with torch.no_grad():
            best = self.head(after["features"]).argmax(-1, keepdim=True)
            later = self.target_head(after["target_features"]).gather(1, best)
            discount = self.discount ** tensordict["steps_to_next_obs"] * ~after["terminated"]
            tensordict.set("value_target", target := (after["reward"] + discount * later)[:, 0])
        value = self.head(tensordict["features"]).gather(1, tensordict["action"][:, None])
        return TensorDict(loss_qvalue=huber_loss(value[:, 0], target))


class DrQEpsAgent(Agent):
    network: DuelingNetwork
    settings: DrQEps

    def __init__(self, network: DuelingNetwork, plan: Plan) -> None:
        super().__init__(network, plan)
        settings = self.settings
        self._q = DoubleQLoss(network.head, settings.discount)
        next_encoder = self._online_and_target(are_equal=settings.target_every == 1)
        self.join(self._q, None, next_encoder, lr=settings.lr, eps=settings.adam_eps)
        self._step = self._captured(self.descend)

    def epsilon(self, agent_steps: int) -> float:
        done = (agent_steps - self.plan.settings.learning_starts) / self.settings.epsilon_steps
        return 1 - (1 - self.settings.epsilon) * min(max(done, 0), 1)

    def explore(self, observations: Observation, clock: Clock) -> Tensor:
        is_random = torch.rand(len(observations)) < self.epsilon(clock.agent_steps)
        random = torch.randint(self.network.actions, is_random.shape)
        return (
            random if is_random.all() else random.where(is_random, self.network(observations).cpu())
        )

    def update(self, replay: FrameReplay, progress: float) -> TensorDictBase:
        out = self._step(self.sample(replay))
        if (self.updates + 1) % self.settings.target_every == 0:
            move_towards(self.target, self.network.backbone(), 1.0)
            move_towards(self._q.target_head, self.network.head, 1.0)
        return out


@dataclass(kw_only=True)
class DrQEps(AgentSettings):
    """For Discrete actions. The defaults are those of Dopamine's DrQ_eps.gin."""

    name = "drq_eps"
    _title = "DrQ(eps)"
    discrete = True
    Agent = DrQEpsAgent
    Network = DuelingNetwork
    Model = DuelingArchitecture
    batch_size: int = setting(32, 2)
    lr: float = setting(1e-4, 0)
    adam_eps: float = setting(1.5e-4, 1e-12)
    target_every: int = setting(1, 1)  # Updates between copies to the target network.
    epsilon: float = setting(0.01, 0, 1)  # The chance of a random action falls from 1 to this,
    epsilon_steps: int = setting(5000, 1)  # over so many agent steps after the warm-up.
