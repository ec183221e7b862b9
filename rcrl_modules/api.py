"""`train`: one call from a task to a run folder."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rcrl_modules.checks import SettingError, check_range, warn
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.extras import require
from rcrl_modules.machine import running_on
from rcrl_modules.models.precision import allowing_tf32, has_bf16
from rcrl_modules.offline.encoder_file import fitted_to_encoder
from rcrl_modules.policy import Policy, load_policy
from rcrl_modules.training.evaluation import fresh_scores
from rcrl_modules.training.experiment import Experiment
from rcrl_modules.training.plan import Plan, make_plan, with_earlier_defaults

__all__ = ["train"]


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        score: the mean return of the last evaluation.
        run_dir: the run folder.
        policy: what `load_policy` gives for it.
        trained: False if the folder had already reached the budget.
    """

    score: float
    run_dir: Path
    policy: Policy = field(repr=False)
    trained: bool = field(repr=False)
    _plan: Plan = field(repr=False)

    def evaluate(self, episodes: int = 10, *, seed: int = 0, video: bool = True) -> list[float]:
        """The scores of fresh episodes. The first is filmed, to videos/ in the run folder."""
        check_range("episodes", episodes, 1)
        path = self.run_dir / "videos" / f"seed{seed}.mp4" if video else None
        with closing(self._plan.eval_task.simulator(self._plan.settings)) as simulator:
            return [
                *fresh_scores(self.policy.network, SimulatorEnv(simulator), episodes, seed, path)
            ]


def train(
    task: str | Callable[[], Any],
    agent: Any = None,
    aux: Any = "rcrl",
    encoder: str | Callable[..., Any] | None = None,
    eval_task: str | Callable[[], Any] | None = None,
    num_envs: int = 1,
    *,
    preset: str = "cpu",
    seed: int = 0,
    resume: bool | str = False,
    stop: Callable[[], int | None] | None = None,
    **settings: Any,
) -> Run:
    """Trains an agent with auxiliary losses, and writes a run folder.

    Bad input raises a ValueError before any work. Ctrl-C writes a checkpoint, and then raises
    KeyboardInterrupt.

    Args:
        task: "walker-walk", "ms_pacman", "gym:Pendulum-v1", "gym:my_package:Dot-v0", or a function
            without arguments that returns a new Gymnasium or TorchRL environment.
        agent: "sac", "rainbow" or an `AgentSettings`. None: SAC for a Box, Rainbow for Discrete.
        aux: a name, an `Auxiliary`, or a list of them. "none" or [] is the baseline.
        encoder: a name, or a function from the observation spec to a module. None: by the spec.
        eval_task: another task to evaluate on, with the same observations and actions.
        num_envs: how many copies of the environment collect steps.
        preset: "cpu", "paper" or "smoke".
        resume: True continues the run in the folder, and "auto" also starts it if there is none.
        stop: is asked at each step, in place of watching for Ctrl-C. Once it gives a signal's
            number, the run writes a checkpoint and raises KeyboardInterrupt.
        settings: any other, as in `env_steps=50_000`, `run_dir="runs/a"`, `replay={"n_step": 1}`
            or `**{"aux.weight": 0.5}`.
    """
    require("recipes", "filelock", "matplotlib", "psutil", "tqdm", "yaml")
    from rcrl_modules.training.loop import run_to_budget
    from rcrl_modules.training.run_folder import RunFolder, final_score, read_config

    chosen = {"agent": agent, "encoder": encoder, "eval_task": eval_task}
    given = {"task": task, "aux": aux, "preset": preset, "seed": seed, "resume": resume}
    given |= {key: value for key, value in chosen.items() if value is not None}
    given |= settings | ({} if num_envs == 1 else {"num_envs": num_envs})
    plan = make_plan(given)
    path = plan.folder()
    if plan.settings.resume and (path / "config.yaml").exists():
        notice = f"{path} keeps the settings that it started with"
        plan = with_earlier_defaults(plan, read_config(path), notice)
    else:
        plan = fitted_to_encoder(plan)
    run = plan.settings
    if run.logger != "none":
        require(run.logger, run.logger)
    for name, is_on in {
        "cudagraphs=true": run.cudagraphs,
        "precision=tf32": run.precision == "tf32",
    }.items():
        if is_on and plan.device.type != "cuda":
            raise SettingError(f"{name} needs a CUDA device, and this run is on the CPU")
    if run.precision == "bf16" and not has_bf16(plan.device):
        warn("this device has no bf16 instructions, so precision=bf16 is slower than float32")
    if run.distractor_strength and not (plan.task.distractor or plan.eval_task.distractor):
        warn("distractor_strength has no effect, since this run has no distractor")
    if run.aux.shuffle_labels and plan.losses and "shuffled" not in plan.control:
        warn(f"aux.shuffle_labels has no effect, since aux={run.aux.name} has no such labels")

    folder = RunFolder(path, plan.stored, run.resume)
    if is_finished := folder.is_finished:
        print(f"{path} is already finished. Raise env_steps to train it further.")
    else:
        with ExitStack() as stack:
            stack.enter_context(running_on(plan.device, run.threads, run.seed))
            stack.enter_context(allowing_tf32(run.precision))
            experiment = stack.enter_context(closing(Experiment(plan)))
            run_to_budget(experiment, folder, stop or stack.enter_context(_ctrl_c()))
    policy = load_policy(path, encoder=plan.encoder, agent=type(run.agent))
    return Run(final_score(path), path, policy, not is_finished, plan)


@contextmanager
def _ctrl_c() -> Iterator[Callable[[], int | None]]:
    """Holds the first Ctrl-C back until the step is whole. A second one does not wait."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, note))
        yield lambda: next(iter(received), None)
