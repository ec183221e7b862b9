"""Plays whole episodes with a policy, without moving any random stream of training."""

import random
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import torch
from tensordict import TensorDictBase

from rcrl_modules.checks import warn
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.extras import require
from rcrl_modules.models.modes import evaluating
from rcrl_modules.models.network import Network
from rcrl_modules.seeds import derive_seed, own_stream
from rcrl_modules.training.video import write_video


def play_episode(
    network: Network, env: SimulatorEnv, seed: int, epsilon: float | None = None
) -> Iterator[TensorDictBase]:
    """Yields each step of one episode, which follows from `seed` and the weights alone.

    `epsilon` is the chance of a random action. By default it is the evaluation protocol's.
    """
    epsilon = network.evaluation_epsilon if epsilon is None else epsilon
    chance, device = random.Random(seed), next(network.parameters()).device
    env.set_seed(seed)
    current = env.reset()
    while not current["done"]:
        if chance.random() < epsilon:
            with own_stream(chance.getrandbits(32), "random action"):
                env.rand_action(current)
        else:
            with torch.no_grad(), evaluating(network):
                current["action"] = network(current["observation"].unsqueeze(0).to(device))[0].cpu()
        step = env.step(current)
        yield step
        current = step["next"].exclude("reward")


def fresh_scores(
    network: Network, env: SimulatorEnv, episodes: int, seed: int, video: Path | None
) -> Iterator[float]:
    """The scores of episodes that no run evaluates on. The first goes to `video`."""
    for episode in range(episodes):
        score, add_frame, film = 0.0, None, network.film()
        with ExitStack() as stack:
            steps = play_episode(network, env, derive_seed(seed, f"fresh episode {episode}"))
            for step in steps:
                score += step["next", "reward"].item()
                if video is None or episode:
                    continue
                if (picture := env.simulator.picture()) is None:
                    warn("there is no video, since the environment neither renders nor has images")
                    continue
                if add_frame is None:
                    require("recipes", "av")
                    add_frame = stack.enter_context(
                        write_video(video, env.simulator.steps_per_second)
                    )
                add_frame(film(step, picture))
        if add_frame is not None:
            print(f"Video: {video}")
        yield score
