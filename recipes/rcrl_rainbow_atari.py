"""Rainbow on Atari-100k: Rainbow, ERainbow, ERainbow-sa, CURL, RCRL and RCRL+CURL.

python recipes/rcrl_rainbow_atari.py task=ms_pacman
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import hydra
import torch
from omegaconf import DictConfig
from torchrl.envs import Compose, RewardClipping

from rcrl_modules import random_shift
from rcrl_modules.data.priorities import ProportionalSampler
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.envs.atari import AtariSettings, AtariSimulator, find_game
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.learners.auxiliary import make_counter, make_pairs
from rcrl_modules.learners.rainbow import RainbowLearner, RainbowSettings
from rcrl_modules.models.rainbow import RainbowArchitecture, RainbowNetwork
from rcrl_modules.settings import between, one_of
from rcrl_modules.training.experiment import Experiment
from rcrl_modules.training.settings import RunSettings
from rcrl_recipes.launch import launch

BASELINES = {"erainbow_sa": "ERainbow-sa", "erainbow": "ERainbow", "rainbow": "Rainbow"}
LIGHT_CURL_GAMES = ("pong", "boxing", "private_eye", "freeway")
PUBLISHED_ON = {"RCRL": "erainbow_sa", "RCRL+CURL": "erainbow_sa", "CURL": "erainbow"}


@dataclass(kw_only=True)
class Settings(RunSettings):
    network: str = one_of(tuple(BASELINES))
    augment: str = one_of(("none", "shift"))
    shift: int = between(0)
    env: AtariSettings
    model: RainbowArchitecture
    agent: RainbowSettings

    def __post_init__(self) -> None:
        self.task = find_game(self.task)

    @property
    def variant(self) -> str:
        return f"{self.network}-{super().variant}"


def build(run: Settings, device: torch.device) -> Experiment:
    aux, agent = run.aux, run.agent
    if aux.curl_weight is None:  # Not in the stored settings, which reports compare across games.
        aux = replace(aux, curl_weight=0.01 if run.task in LIGHT_CURL_GAMES else 1.0)
    simulator = AtariSimulator(run.task, run.env)
    segments = make_counter(aux, simulator.segment_threshold, boundary_keys=["life_lost"])
    env = SimulatorEnv(simulator, run.seed).append_transform(
        Compose(RewardClipping(-1.0, 1.0), segments)
    )
    observation = env.observation_spec["observation"]
    replay = FrameReplay(
        run.replay.capacity,
        observation,
        frame_stack=run.env.frame_stack,
        n_step=run.replay.n_step,
        discount=agent.discount,
        device=device,
        pairs=make_pairs(aux, agent.batch_size, run.seed),
        shuffle_labels=aux.shuffle_labels,
        sampler=partial(
            ProportionalSampler,
            run.replay.capacity,
            alpha=agent.priority_exponent,
            beta=agent.initial_beta,
            device=device,
        ),
    )
    learner = RainbowLearner(
        RainbowNetwork(list(observation.shape), env.action_spec.n, run.model),
        agent,
        aux,
        partial(random_shift, pixels=run.shift) if run.augment == "shift" else None,
        seed=run.seed,
        device=device,
        compile=run.compile,
        cudagraphs=run.cudagraphs,
    )
    method = aux.method or BASELINES[run.network]
    if PUBLISHED_ON.get(method, run.network) != run.network:
        method += f" on {BASELINES[run.network]}"
    return Experiment(method + aux.control, env, learner, replay, run)


@hydra.main(str(Path(__file__).resolve().with_name("configs")), "rainbow_atari", version_base="1.3")
def main(config: DictConfig) -> None:
    launch(config, Settings, build)


if __name__ == "__main__":
    main()
