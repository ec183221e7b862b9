"""Plays whole episodes with a policy, without moving any random stream of training."""

import random
from collections.abc import Iterator

import torch
from tensordict import TensorDictBase

from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.models.policy import Policy
from rcrl_modules.seeds import own_stream


def play_episode(
    policy: Policy, env: SimulatorEnv, seed: int, epsilon: float | None = None
) -> Iterator[TensorDictBase]:
    """Yields each step of one episode, which follows from `seed` and the weights alone.

    `epsilon` is the chance of a random action. By default it is the evaluation protocol's.
    """
    epsilon = policy.network.evaluation_epsilon if epsilon is None else epsilon
    chance = random.Random(seed)
    env.set_seed(seed)
    current = env.reset()
    while not current["done"]:
        if chance.random() < epsilon:
            with own_stream(chance.getrandbits(32), "random action"):
                env.rand_action(current)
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
