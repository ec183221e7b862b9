"""How well a SimPLe run's model predicts play that it has never seen.

Usage: python -m benchmarks.world_model RUN_DIR

Prints mean absolute errors, in pixel values from 0 to 255. A changing pixel is one that differs
from the last real frame. The still background beats that frame on many of them, so it is shown too.
A steered pixel is one whose prediction changes when the model is given other actions.
"""

import argparse
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rcrl_modules.checks import SettingError
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.seeds import derive_seed, own_stream
from rcrl_modules.training.evaluation import play_episode
from rcrl_recipes.cli import short_errors
from rcrl_recipes.stored_run import add_code_arguments, open_run

AHEAD = 10


def held_out(network: Any, env: SimulatorEnv, seed: int) -> Iterator[Any]:
    """Stretches of AHEAD steps of one episode, with random actions."""
    steps = play_episode(network, env, derive_seed(seed, "held-out play"), epsilon=1)
    while len(stretch := [*islice(steps, AHEAD)]) == AHEAD:
        yield torch.stack([step.select("observation", "action", "next") for step in stretch])


def predict(world: Any, stack: Tensor, actions: Tensor) -> Tensor:
    state, frames = world.start(stack), []
    for action in actions.unbind(1):
        with own_stream(len(frames), "latent"):  # The same draws, whatever the actions.
            state = world.step(state, action)[0]
        frames.append(state.stack[:, -world.channels :])
    return torch.stack(frames, 1)


def errors(world: Any, play: Any) -> dict[str, list[float]]:
    """By guess: on the changing, the steered and all pixels, each at 1 and at AHEAD steps."""
    stack, actions = play["observation"][:, 0], play["action"]
    truth = play["next", "observation"][:, :, -world.channels :].float()
    last = stack[:, None, -world.channels :].expand_as(truth)
    with own_stream(0, "other actions"):
        others = (actions + torch.randint_like(actions, 1, world.actions)) % world.actions
    right, wrong = predict(world, stack, actions), predict(world, stack, others)
    guesses = {
        "The model": right,
        "The model, given other actions": wrong,
        "The last frame": last,
        "The median frame": truth.flatten(0, 1).median(0).values.expand_as(truth),
    }
    masks = truth != last, right != wrong, torch.ones_like(truth, dtype=torch.bool)
    return {
        name: [
            (guess - truth).abs()[:, t][mask[:, t]].mean().item() for mask in masks for t in (0, -1)
        ]
        for name, guess in guesses.items()
    }


@short_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("--starts", type=int, default=200, help="default: 200")
    add_code_arguments(parser)
    args = parser.parse_args()
    policy, env = open_run(args.run_dir, args, "evaluation_simulator", "cpu")
    if not hasattr(network := policy.network, "world"):
        raise SettingError(f"{args.run_dir} is not a run of agent=simple")
    if network.world.rewards.isnan().all():
        raise SettingError(f"the policy in {args.run_dir} was saved before its model's first round")
    episodes = (held_out(network, env, seed) for seed in range(args.starts))
    if not (play := [*islice(chain.from_iterable(episodes), max(0, args.starts))]):
        raise SettingError(f"it needs at least 1 start, in episodes of {AHEAD} steps or more")
    kinds = (f"{kind} pixels, 1 step | {AHEAD} steps" for kind in ("Changing", "Steered", "All"))
    print(f"| Guess | {' | '.join(kinds)} |\n|---|{'--:|' * 6}")
    for name, row in errors(network.world, torch.stack(play)).items():
        print(f"| {name} | {' | '.join(f'{error:.1f}' for error in row)} |")


if __name__ == "__main__":
    main()
