"""Your own agent, which takes every auxiliary loss and encoder: a small DQN.

python examples/own_agent.py        # a smoke run; add "cpu" for a real one
python recipes/train.py task=gym:CartPole-v1 agent=examples/own_agent.py:DQN agent.epsilon=0.2
"""

import sys
from copy import deepcopy
from dataclasses import dataclass

import torch
from tensordict import TensorDict
from torch import nn
from torch.nn.functional import smooth_l1_loss
from torchrl.objectives import LossModule

import rcrl_modules as rcrl


class QNetwork(rcrl.Network):
    def __init__(self, spaces, model, encoder):
        super().__init__(spaces, model, encoder)
        self.head = nn.Linear(self.width, self.actions)

    def forward(self, observations):
        return self.head(self.features(observations)).argmax(-1)


class QLoss(LossModule):
    def __init__(self, head, discount):
        super().__init__()
        self.head, self.target_head = head, deepcopy(head).requires_grad_(False)
        self.discount = discount
        self.in_keys, self.out_keys = ["features", ("next", "target_features")], ["loss_q"]

    def forward(self, batch):
        after = batch["next"]
        future = self.target_head(after["target_features"]).amax(-1, keepdim=True)
        discount = self.discount ** batch["steps_to_next_obs"] * ~after["terminated"]
        value = self.head(batch["features"]).gather(1, batch["action"][:, None])
        return TensorDict(loss_q=smooth_l1_loss(value, after["reward"] + discount * future))


class DQNAgent(rcrl.Agent):
    def __init__(self, network, plan):
        super().__init__(network, plan)
        self.q_loss = QLoss(network.head, self.settings.discount)
        self.join(self.q_loss, lr=self.settings.lr)

    def explore(self, observations, clock):
        greedy = self.network(observations)
        chance = 1.0 if clock.warming_up else self.settings.epsilon
        is_random = torch.rand(len(greedy), device=self.device) < chance
        return torch.randint_like(greedy, self.network.actions).where(is_random, greedy)

    def update(self, replay, progress):
        if self.updates % 100 == 0:
            self.target.load_state_dict(self.network.backbone().state_dict())
            self.q_loss.target_head.load_state_dict(self.network.head.state_dict())
        return self.descend(self.sample(replay))


@dataclass(kw_only=True)
class DQN(rcrl.AgentSettings):
    Agent, Network, discrete = DQNAgent, QNetwork, True
    lr: float = 5e-4
    epsilon: float = 0.1


if __name__ == "__main__":
    preset = sys.argv[1] if len(sys.argv) > 1 else "smoke"
    run = rcrl.train("gym:CartPole-v1", agent=DQN(epsilon=0.05), preset=preset, resume="auto")
    print(f"Score {run.score:.0f}")
