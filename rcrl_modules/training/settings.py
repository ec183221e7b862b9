"""A run's settings. presets.py says where a suite or a preset differs from these defaults.

env_steps counts simulator steps, over all environments. agent_steps = env_steps / action repeat.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rcrl_modules.envs.distractors import DISTRACTORS
from rcrl_modules.models.precision import PRECISIONS
from rcrl_modules.settings import setting

AUTO = "auto"


# Says where and how a run is made, and not what it learns.
_how = partial(setting, method=False, folder=False)


@dataclass(kw_only=True)
class ReplaySettings:
    capacity: int = setting(100_000, 1)  # Rows, one per agent step.
    n_step: int = setting(1, 1)  # Agent steps in a return.


@dataclass(kw_only=True)
class AuxSettings:
    """What the auxiliary losses share. Each has its own settings too, as `aux.NAME.*`."""

    name: str = "none"  # Choose it with aux=.
    weight: float = setting(1.0, 0)  # Multiplies the auxiliary losses.
    # If set: each auxiliary gradient's norm over the RL gradient's.
    gradient_ratio: float | None = setting(None, 0)
    # The summed |reward| that closes a segment. auto: from the warm-up's rewards.
    # null: 0 on Atari, the action repeat in control, and auto elsewhere.
    threshold: float | str | None = setting(AUTO, 0, choices=(AUTO,))
    # A control: each anchor gets another's positive, labelled as its own.
    shuffle_labels: bool = False
    # A control: segments of this many agent steps, whatever the rewards.
    segment_length: int | None = setting(None, 1)


@dataclass(kw_only=True)
class EvaluationSettings:
    every: int = _how(10_000, 1, folder=True)  # In env_steps. Also at the start and at the end.
    episodes: int = _how(10, 1, folder=True)


@dataclass(kw_only=True)
class RunSettings:
    task: str = setting("", folder=False)
    seed: int = setting(0, 0, 2**63 - 1, folder=False)
    preset: str = setting("cpu", folder=False)
    env_steps: int = setting(100_000, 1, folder=False)  # The budget. A resumed run may raise it.
    learning_starts: int = setting(1000, 1)  # Agent steps before the first update: the warm-up.
    updates_per_step: float = setting(1.0, 0)  # Per agent step. It may be a fraction.
    num_envs: int = setting(1, 1)  # They step in turn, and the agent acts for all at once.
    eval_task: str | None = None  # null: evaluation is on the task itself.
    # It joins the task's name, as in walker-walk+balls. noise is for states, the rest for images.
    distractor: str | None = setting(None, choices=[*DISTRACTORS], folder=False)
    distractor_strength: float | None = setting(None, 0, 10)  # null: 0.5 for noise, or else 1.
    encoder: str | None = None  # null: by the observation and model.convs.
    pretrained: str | None = None  # The folder of a `pretrain`, whose encoder the run starts from.
    freeze_encoder: bool = False
    replay: ReplaySettings = field(default_factory=ReplaySettings)
    aux: AuxSettings = field(default_factory=AuxSettings)
    eval: EvaluationSettings = field(default_factory=EvaluationSettings)
    log_every: int = _how(2000, 1, folder=True)  # env_steps between the rows of metrics.csv.
    # Steps of random play for state_r2 and distractor_r2 in metrics.csv. 0: none.
    probe_steps: int = _how(900, 0, 30_000, folder=True)
    logger: str = _how("none", choices=("none", "tensorboard", "wandb"))  # Beside the CSV files.
    checkpoint_every: int = _how(50_000, 1, folder=True)  # In env_steps.
    keep_checkpoints: bool = _how(True)  # false deletes them once the run has finished.
    run_dir: str | None = _how(None)  # null: a folder under output_root, named after the settings.
    output_root: str = _how("runs")
    resume: bool | str = _how(False)  # true continues the run; auto also starts it if need be.
    device: str = _how(AUTO)  # cpu, cuda or cuda:N. auto takes a GPU if there is one.
    threads: int | None = _how(None, 1)  # null: PyTorch's choice, divided among a sweep's jobs.
    precision: str = setting("float32", choices=PRECISIONS)  # Of an update's matrix products.
    compile: bool = _how(False)  # torch.compile the loss.
    cudagraphs: bool = _how(False)  # Capture each update as a CUDA graph.
    # pixels: what the task renders. state: dm_control's states. null: the task's own.
    obs: str | None = setting(None, choices=("pixels", "state"), folder=False)
    network: str | None = setting(None, folder=False)  # Among the agent's presets.NETWORKS.
    # Of images: shift (DrQ), or in control crop (CURL: render 100/84 as large, then crop).
    augment: str = setting("none", choices=("shift", "crop", "none"))
    shift: int = setting(4, 0)  # Pixels each way.
    intensity: float = setting(0.0, 0, 0.5)  # With `augment`: the deviation of a random brightness.
    env: Any = None  # The suite's settings.
    model: Any = None  # The agent's `Model`.
    agent: Any = None  # An `AgentSettings`.
