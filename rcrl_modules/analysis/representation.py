"""What a saved policy's embedding knows about returns, on episodes it has never seen."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rcrl_modules.data.segments import segment_ids
from rcrl_modules.envs.factory import make_simulator
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.models.policy import Policy
from rcrl_modules.seeds import derive_seed, own_stream
from rcrl_modules.training.evaluation import play_episode

__all__: list[str] = []

# Without random actions a policy can repeat one episode, and a probe would only memorise it.
EPSILON = 0.1
PICTURES = 300  # Of the first episode's first steps.
RIDGE = 0.01  # Per row, on standardised features.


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


@torch.no_grad()
def fresh_episodes(
    policy: Policy, count: int, *, threshold: float | None, horizon: int, discount: float
) -> list[Episode]:
    """Rewards, segments and terminal steps are as in training."""
    simulator = make_simulator(**policy.simulator_arguments)
    env, network = SimulatorEnv(simulator), policy.network
    atari = simulator.arguments["suite"] == "atari"
    if threshold is None:
        threshold = 0 if atari else simulator.action_repeat
    with own_stream(0, "untrained network"):
        sizes = network.observation_shape, network.actions
        untrained = type(network)(*sizes, network.architecture).eval()  # type: ignore[arg-type]
    episodes = []
    for number in range(count):
        rows = []
        pictures: list[np.ndarray] = []
        for step in play_episode(policy, env, derive_seed(number, "analysis"), EPSILON):
            inputs, after = (step["observation"][None], step["action"][None]), step["next"]
            terminal = after["terminated"] | after["life_lost"]
            rows.append(
                (after["reward"], terminal, network.embed(*inputs), untrained.embed(*inputs))
            )
            if number == 0 and len(pictures) < PICTURES:
                pictures.append(simulator.picture())
        rewards, terminal, *embeddings = (torch.cat(column) for column in zip(*rows, strict=True))
        rewards = rewards.clamp(-1, 1) if atari else rewards
        segments = segment_ids(rewards, terminal, threshold=threshold)
        returns = horizon_returns(rewards, terminal, horizon, discount)
        episodes.append(Episode(rewards, segments, returns, embeddings[0], embeddings[1], pictures))
    return episodes


def linear_probe(features: list[Tensor], returns: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Predicts each episode's returns by ridge regression on the other episodes.

    Returns the predictions and the true values, over all the steps that have a return.
    """
    x, y = torch.cat(features).double(), torch.cat(returns).double()
    episode = torch.cat([torch.full((len(r),), number) for number, r in enumerate(returns)])
    x, y, episode = (column[~y.isnan()] for column in (x, y, episode))
    predictions = torch.full_like(y, torch.nan)
    for number in episode.unique():
        fit = episode != number
        if fit.sum() > 1:
            z = (x - x[fit].mean(0)) / (x[fit].std(0) + 0.01 * x[fit].std(0).mean() + 1e-12)
            gram = z[fit].T @ z[fit] + RIDGE * fit.sum() * torch.eye(z.shape[1])
            weights = torch.linalg.solve(gram, z[fit].T @ (y[fit] - y[fit].mean()))
            predictions[~fit] = z[~fit] @ weights + y[fit].mean()
    return predictions, y


def r_squared(predictions: Tensor, returns: Tensor) -> float:
    """1 is perfect, and 0 is no better than the mean. NaN if the returns do not vary."""
    spread = (returns - returns.mean()).square().sum()
    return (1 - (predictions - returns).square().sum() / spread).item() if spread else torch.nan


def principal_plane(features: Tensor) -> Tensor:
    """The first two principal components: [N, D] -> [N, 2]."""
    centred = (features - features.mean(0)).double()
    return centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, [-1, -2]]
