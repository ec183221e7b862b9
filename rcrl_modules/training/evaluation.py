"""Plays whole episodes with a policy, without moving any random stream of training."""

import random
from collections.abc import Iterator

import torch
from tensordict import TensorDictBase

from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.models.policy import Policy

__all__: list[str] = []


def play_episode(policy: Policy, env: SimulatorEnv, seed: int) -> Iterator[TensorDictBase]:
    """Yields each step of one episode, which follows from `seed` and the weights alone."""
    chance = random.Random(seed)
    env.set_seed(seed)
    current = env.reset()
    while not current["done"]:
        if chance.random() < policy.network.evaluation_epsilon:
            current["action"] = torch.tensor(chance.randrange(policy.network.actions))
        else:
            _act_without_noise(policy, current)
        step = env.step(current)
        yield step
        current = step["next"].exclude("reward")


@torch.no_grad()
def _act_without_noise(policy: Policy, current: TensorDictBase) -> None:
    was_training = policy.network.training
    policy.network.eval()
    policy(current)
    policy.network.train(was_training)
