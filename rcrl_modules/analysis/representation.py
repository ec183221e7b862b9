"""What a saved policy's embedding knows about returns, on episodes it has never seen."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rcrl_modules.analysis.ridge import held_out_predictions
from rcrl_modules.checks import SettingError
from rcrl_modules.data.segments import segment_ids
from rcrl_modules.data.threshold import choose_threshold
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.models.network import Network
from rcrl_modules.policy import Policy
from rcrl_modules.seeds import derive_seed, own_stream
from rcrl_modules.training.evaluation import play_episode

# Without random actions a policy can repeat one episode, and a probe would only memorise it.
EPSILON = 0.1
PICTURES = 300  # Of the first episode's first steps.


@dataclass
class Episode:
    """Per step. `returns` is NaN where a time limit cuts the horizon short."""

    rewards: Tensor
    segments: Tensor
    returns: Tensor
    embeddings: Tensor
    untrained_embeddings: Tensor
    pictures: list[np.ndarray]


def horizon_returns(rewards: Tensor, terminal: Tensor, horizon: int, discount: float) -> Tensor:
    """Discounted sums over `horizon` steps of one episode, or up to a terminal step: [T] -> [T].

    A fixed horizon, because an image does not show how near the time limit is.
    """
    returns, running = torch.zeros_like(rewards), torch.ones_like(rewards).bool()
    rewards = torch.cat([rewards, rewards.new_full((horizon,), torch.nan)])
    terminal = torch.cat([terminal, terminal.new_zeros(horizon)])
    for k in range(horizon):
        window = slice(k, k + len(returns))
        returns += discount**k * rewards[window].where(running, 0)
        running &= ~terminal[window]
    return returns


def untrained_network(policy: Policy) -> Network:
    assert policy.untrained is not None
    with own_stream(0, "untrained network"):
        return policy.untrained().eval()


@torch.no_grad()
def fresh_episodes(
    policy: Policy,
    env: SimulatorEnv,
    count: int,
    *,
    threshold: float | str | None,
    segment_length: int | None,
    horizon: int,
    discount: float,
) -> list[Episode]:
    """Rewards, segments and terminal steps are as in training."""
    simulator, network = env.simulator, policy.network
    untrained = untrained_network(policy)
    threshold = simulator.segment_threshold if threshold is None else threshold
    episodes = []
    for number in range(count):
        rows = []
        pictures: list[np.ndarray] = []
        for step in play_episode(network, env, derive_seed(number, "analysis"), EPSILON):
            inputs, after = (step["observation"].unsqueeze(0), step["action"][None]), step["next"]
            terminal = after["terminated"] | after["life_lost"]
            rows.append(
                (after["reward"], terminal, network.embed(*inputs), untrained.embed(*inputs))
            )
            is_wanted = number == 0 and len(pictures) < PICTURES
            if is_wanted and (picture := simulator.picture()) is not None:
                pictures.append(picture)
        rewards, terminal, *embeddings = (torch.cat(column) for column in zip(*rows, strict=True))
        if limit := simulator.reward_limit:
            rewards = rewards.clamp(-limit, limit)
        if not isinstance(threshold, int | float):  # The run has not left its warm-up.
            threshold = choose_threshold(rewards.tolist(), simulator.largest_reward)
        if segment_length is None:
            segments = segment_ids(rewards, terminal, threshold=threshold)
        else:
            segments = segment_ids(torch.ones_like(rewards), terminal, threshold=segment_length - 1)
        returns = horizon_returns(rewards, terminal, horizon, discount)
        episodes.append(Episode(rewards, segments, returns, embeddings[0], embeddings[1], pictures))
    return episodes


def linear_probe(features: list[Tensor], returns: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Predicts each episode's returns by ridge regression on the other episodes.

    The ridge is the one that best predicts those from each other, so it takes three episodes.
    Returns the predictions and the true values, over all the steps that have a return.
    """
    known = [
        (x[~y.isnan()].double(), y[~y.isnan()].double())
        for x, y in zip(features, returns, strict=True)
    ]
    known = [(x, y) for x, y in known if len(y)]
    if len(known) < 3:
        raise SettingError("the probe needs 3 episodes longer than the horizon. Lower --horizon")
    predictions = held_out_predictions([(x, y[:, None]) for x, y in known])
    return predictions[:, 0], torch.cat([y for _, y in known])


def principal_plane(features: Tensor) -> Tensor:
    """The first two principal components: [N, D] -> [N, 2]."""
    centred = (features - features.mean(0)).double()
    return centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, [-1, -2]]
