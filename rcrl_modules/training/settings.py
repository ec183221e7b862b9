"""The settings that both recipes share. recipes/configs/common.yaml explains each."""

from dataclasses import dataclass

from rcrl_modules.learners.auxiliary import AuxSettings
from rcrl_modules.settings import between, one_of


@dataclass(kw_only=True)
class ReplaySettings:
    capacity: int = between(1)
    n_step: int = between(1)


@dataclass(kw_only=True)
class EvaluationSettings:
    every: int = between(1)
    episodes: int = between(1)


@dataclass(kw_only=True)
class RunSettings:
    task: str
    seed: int = between(0, 2**63 - 1)
    preset: str
    env_steps: int = between(1)
    learning_starts: int = between(1)
    updates_per_step: float = between(0)
    replay: ReplaySettings
    aux: AuxSettings
    eval: EvaluationSettings
    log_every: int = between(1)
    logger: str = one_of(("none", "tensorboard", "wandb"))
    checkpoint_every: int = between(1)
    keep_checkpoints: bool
    run_dir: str | None
    output_root: str
    resume: bool | str
    device: str
    threads: int | None = between(1)
    compile: bool
    cudagraphs: bool

    @property
    def variant(self) -> str:
        """Names the method and preset in the default run folder."""
        return f"{self.aux.name}-{self.preset}"
