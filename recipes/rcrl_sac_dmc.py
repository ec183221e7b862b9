"""SAC on the DeepMind Control suite: Pixel SAC, CURL, RCRL and State SAC.

python recipes/rcrl_sac_dmc.py task=walker-walk preset=cpu
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import hydra
import torch
from omegaconf import DictConfig

from rcrl_modules import random_crop, random_shift
from rcrl_modules.checks import SettingError
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.envs.dmc import DMCSettings, DMCSimulator, find_dmc_task
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.learners.auxiliary import Augmentation, make_counter, make_pairs
from rcrl_modules.learners.sac import SACLearner, SACSettings
from rcrl_modules.models.sac import SACArchitecture, SACNetwork
from rcrl_modules.settings import between, one_of
from rcrl_modules.training.experiment import Experiment
from rcrl_modules.training.settings import RunSettings
from rcrl_recipes.launch import launch


@dataclass(kw_only=True)
class Settings(RunSettings):
    obs: str = one_of(("pixels", "state"))
    augment: str = one_of(("shift", "crop", "none"))
    shift: int = between(0)
    env: DMCSettings
    model: SACArchitecture
    agent: SACSettings

    def __post_init__(self) -> None:
        self.task = find_dmc_task(self.task)
        if self.obs == "state" and self.aux.uses("curl"):
            raise SettingError(f"aux={self.aux.name} compares images, so it needs obs=pixels")

    @property
    def variant(self) -> str:
        return f"{self.obs}-{super().variant}"


def build(run: Settings, device: torch.device) -> Experiment:
    size, aux = run.model.image_size, run.aux
    augmentation: Augmentation | None = None
    render_size: int | None = size
    if run.obs == "state":
        render_size = None
    elif run.augment == "shift":
        augmentation = partial(random_shift, pixels=run.shift)
    elif run.augment == "crop":
        augmentation, render_size = partial(random_crop, size=size), size * 100 // 84

    simulator = DMCSimulator(run.task, run.env, render_size)
    segments = make_counter(aux, simulator.segment_threshold)
    env = SimulatorEnv(simulator, run.seed).append_transform(segments)
    observation = env.observation_spec["observation"]
    replay = FrameReplay(
        run.replay.capacity,
        observation,
        frame_stack=simulator.frame_stack,
        n_step=run.replay.n_step,
        discount=run.agent.discount,
        device=device,
        pairs=make_pairs(aux, run.agent.batch_size, run.seed),
        shuffle_labels=aux.shuffle_labels,
    )
    learner = SACLearner(
        SACNetwork(list(observation.shape), env.action_spec.shape[0], run.model),
        run.agent,
        aux,
        augmentation,
        seed=run.seed,
        device=device,
        compile=run.compile,
        cudagraphs=run.cudagraphs,
    )
    if run.preset == "paper" and device.type == "cpu":
        print("preset=paper on a CPU will take days from pixels. preset=cpu is made for CPUs.")
    method = f"State {aux.method or 'SAC'}" if run.obs == "state" else aux.method or "Pixel SAC"
    return Experiment(method + aux.control, env, learner, replay, run)


@hydra.main(str(Path(__file__).resolve().with_name("configs")), "sac_dmc", version_base="1.3")
def main(config: DictConfig) -> None:
    launch(config, Settings, build)


if __name__ == "__main__":
    main()
