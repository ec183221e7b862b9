"""The one training loop: step, and at their intervals log, evaluate and checkpoint."""

import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from statistics import fmean
from typing import Any

import torch
from tqdm import tqdm

from rcrl_kernels import resolve_backend
from rcrl_modules.analysis.factors import FactorProbe
from rcrl_modules.checks import DivergedError, Stopped, warn
from rcrl_modules.compat import upgrade_checkpoint
from rcrl_modules.envs.distractors import DISTRACTORS
from rcrl_modules.policy import POLICY_FILE, save_policy
from rcrl_modules.seeds import derive_seed, make_generator
from rcrl_modules.training.advice import advice
from rcrl_modules.training.evaluation import play_episode
from rcrl_modules.training.experiment import Experiment
from rcrl_modules.training.logs import RunLog, open_logger
from rcrl_modules.training.plan import Plan
from rcrl_modules.training.run_folder import RunFolder

PROBE_PAIRS = 128
BUSY_CHECKPOINT_SECONDS = 600  # While an agent works for hours, no environment step falls due.
Stop = Callable[[], int | None]


def run_to_budget(experiment: Experiment, folder: RunFolder, stop: Stop) -> None:
    """Goes on from the folder's newest checkpoint if it has one.

    Once `stop()` gives a signal's number, it writes a checkpoint and raises `Stopped`.
    """
    device, settings = experiment.plan.device, experiment.plan.settings
    title = f"{experiment.method} on {settings.task}, seed {settings.seed}"
    with ExitStack() as stack:
        stack.enter_context(folder.claim(experiment.method, device))
        print(
            f"{title}, preset {settings.preset}\n"
            f"  the agent sees: {experiment.simulator.spaces}\n"
            f"{_distractors(experiment.plan)}"
            f"  device: {device} ({torch.get_num_threads()} CPU threads)\n"
            f"  kernel backend: {resolve_backend(device)}\n"
            f"  replay memory: {experiment.replay.nbytes / 1e9:.2f} GB "
            f"for {experiment.replay.capacity:,} rows\n"
            f"  run folder: {folder.path}",
            flush=True,
        )
        if experiment.total_agent_steps < (first := experiment.agent.first_update()):
            print(
                f"Warning: this run makes no update. With learning_starts="
                f"{settings.learning_starts}, the first comes after {first:,} agent steps of "
                f"{experiment.action_repeat} env_steps.",
                file=sys.stderr,
            )
        assert folder.config is not None
        if logger := open_logger(settings.logger, folder.path, title, folder.config):
            finish = "finish" if settings.logger == "wandb" else "close"
            stack.callback(getattr(logger.experiment, finish))
        _Loop(experiment, folder, RunLog(folder.path, title, logger), stop).run()


def _distractors(plan: Plan) -> str:
    """A line for each, since a strength may come from the preset."""
    uses = {"distractor": plan.task.distractor}
    if plan.eval_task.distractor != plan.task.distractor:
        uses["distractor in evaluation"] = plan.eval_task.distractor
    given = plan.settings.distractor_strength
    return "".join(
        f"  {use}: {name}, at strength {DISTRACTORS[name](given).strength:g}\n"
        for use, name in uses.items()
        if name
    )


class _Loop:
    def __init__(self, experiment: Experiment, folder: RunFolder, log: RunLog, stop: Stop) -> None:
        self.experiment, self.folder, self.log, self.stop = experiment, folder, log, stop
        self.settings = experiment.plan.settings
        self.warned: set[str] = set()
        self.untimed = 0.0, 0  # The seconds and env_steps that await the next row of metrics.
        self.last_return, self.shown_at, self.saved_at = "", 0.0, time.monotonic()
        self.redraw_seconds = 0.5 if sys.stderr.isatty() else 10  # A log file keeps every redraw.

    def run(self) -> None:
        experiment, agent, budget = self.experiment, self.experiment.agent, self.settings.env_steps
        self._restore()
        self.factors = FactorProbe(
            experiment.agent.network, experiment.evaluation_env, self.settings.probe_steps
        )
        self.timed_from = (
            time.perf_counter() - self.untimed[0],
            experiment.env_steps - self.untimed[1],
        )
        with tqdm(
            total=-(-budget // experiment.stride) * experiment.stride,
            initial=experiment.env_steps,
            unit=" env steps",
            smoothing=0.05,
            mininterval=self.redraw_seconds,
        ) as bar:
            if not agent.busy and self._evaluate_if_due(bar) and experiment.env_steps:
                self._checkpoint()  # The one we resumed from was written during this evaluation.
            while experiment.env_steps < budget or agent.busy:
                self._stop_if_asked()
                self.log.tally(experiment.step())
                self._show(bar)
                if experiment.notes:
                    self._pass_on_notes()
                if agent.busy:
                    if time.monotonic() - self.saved_at > BUSY_CHECKPOINT_SECONDS:
                        self._checkpoint()
                    continue
                if self._due(self.settings.log_every):
                    self._measure()
                self._evaluate_if_due(bar)
                if self._due(self.settings.checkpoint_every):
                    self._checkpoint()
        self._finish()

    def _show(self, bar: tqdm) -> None:
        experiment = self.experiment
        if time.monotonic() - self.shown_at > self.redraw_seconds:
            self.shown_at = time.monotonic()
            if phase := experiment.agent.phase(experiment.clock()):
                bar.set_postfix_str(", ".join(filter(None, (phase, self.last_return))))
        bar.update(experiment.env_steps - bar.n)

    def _due(self, every: int) -> bool:
        """Whether the last step passed a multiple of `every` environment steps, or the budget."""
        env_steps = self.experiment.env_steps
        passed = env_steps % every < self.experiment.stride
        return passed or env_steps >= self.settings.env_steps

    def _restore(self) -> None:
        if (state := self.folder.load_checkpoint()) is not None:
            state = upgrade_checkpoint(state, self.settings.replay.n_step)
            self.experiment.load_state_dict(state["experiment"])
        self.folder.start(from_zero=state is None)  # Only now, so that a failure changes nothing.
        if state is None:  # A checkpoint has its own weights, whatever the encoder's file holds.
            self._record_start()
        else:
            self.log.load_state_dict(state["log"])
            self.untimed = state.get("untimed", self.untimed)
            print(f"  resumed at {self.experiment.env_steps:,} environment steps", flush=True)
        if self.experiment.threshold is not None and self.experiment.plan.uses_pairs:
            self.experiment.notes.append(f"segment threshold: {self.experiment.threshold:g}")
        if outlook := self.experiment.agent.outlook(self.experiment.clock()):
            self.experiment.notes.append(outlook)
        self._pass_on_notes()

    def _record_start(self) -> None:
        experiment, config = self.experiment, self.folder.config or {}
        if (before := config.get("pretraining")) not in (None, experiment.pretraining):
            warn(
                f"the encoder in {self.settings.pretrained} was {before} when this run first "
                f"started, and is now {experiment.pretraining}"
            )
        self.folder.record(pretraining=experiment.pretraining)
        if experiment.pretraining is not None:
            self.folder.record(pretraining_recipe=experiment.pretraining_recipe)

    def _pass_on_notes(self) -> None:
        while self.experiment.notes:
            tqdm.write(f"  {self.experiment.notes.pop(0)}")
        # A resume may spell out a value that the first start derived.
        by_task = (self.folder.config or {}).get("by_task", self.experiment.plan.by_task)
        self.folder.record(segment_threshold=self.experiment.threshold, by_task=by_task)

    def _measure(self) -> None:
        experiment, agent = self.experiment, self.experiment.agent
        if not len(experiment.replay):
            return
        then, steps_then = self.timed_from
        speed = (experiment.env_steps - steps_then) / (time.perf_counter() - then)
        generator = make_generator(self.settings.seed, f"probe {experiment.env_steps}")
        self.log.add_metrics(
            {
                "env_steps": experiment.env_steps,
                "agent_steps": experiment.agent_steps,
                "updates": agent.updates,
                "env_steps_per_second": speed,
                **agent.probe(experiment.replay.sample_probe(PROBE_PAIRS, generator)),
                **self.factors(agent.network),
            }
        )
        self.timed_from = time.perf_counter(), experiment.env_steps
        found = advice(experiment.plan, self.log.metrics) | agent.advice(self.log.metrics)
        for cause, message in found.items():
            if cause not in self.warned:
                tqdm.write(f"Warning: {message}", file=sys.stderr)
                self.warned.add(cause)

    def _evaluate_if_due(self, bar: tqdm) -> bool:
        env_steps, done = self.experiment.env_steps, self.log.evaluations
        if not self._due(self.settings.eval.every) or (done and done[-1]["env_steps"] == env_steps):
            return False
        self._check_weights()
        started = time.perf_counter()
        scores = []
        for episode in range(self.settings.eval.episodes):
            bar.set_postfix_str(f"evaluating, episode {episode + 1}", refresh=sys.stderr.isatty())
            scores.append(self._score(episode))
        save_policy(self.experiment.policy, self.folder.path / POLICY_FILE)
        self.log.add_evaluation(env_steps, scores)
        self.last_return = f"return {fmean(scores):.0f}"
        bar.set_postfix_str(self.last_return)
        self.timed_from = self.timed_from[0] + time.perf_counter() - started, self.timed_from[1]
        return True

    def _score(self, episode: int) -> float:
        seed = derive_seed(self.settings.seed, f"evaluation {self.experiment.env_steps} {episode}")
        score = 0.0
        for step in play_episode(
            self.experiment.agent.network, self.experiment.evaluation_env, seed
        ):
            self._stop_if_asked()  # A resumed run plays this evaluation again.
            score += step["next", "reward"].item()
        return score

    def _check_weights(self) -> None:
        for name, tensor in self.experiment.agent.tensors().items():
            if tensor.requires_grad and not tensor.isfinite().all():
                raise DivergedError(f"the weight {name} is not finite")

    def _checkpoint(self) -> None:
        self._check_weights()
        experiment, (then, steps_then) = self.experiment, self.timed_from
        state: dict[str, Any] = {
            "experiment": experiment.state_dict(),
            "log": self.log.state_dict(),
        }
        if experiment.agent.busy:  # Or the row that ends this work would have a speed of 0.
            state["untimed"] = time.perf_counter() - then, experiment.env_steps - steps_then
        self.folder.save_checkpoint(state, experiment.env_steps)
        self.saved_at = time.monotonic()

    def _stop_if_asked(self) -> None:
        if cause := self.stop():
            self._checkpoint()
            tqdm.write(
                f"Stopped by {signal.Signals(cause).name} at {self.experiment.env_steps:,} "
                "environment steps, with a checkpoint. Add resume=true to go on.",
                file=sys.stderr,
            )
            raise Stopped(cause)

    def _finish(self) -> None:
        self.folder.mark_finished(keep_checkpoints=self.settings.keep_checkpoints)
        last = [
            row for row in self.log.evaluations if row["env_steps"] == self.experiment.env_steps
        ]
        print(
            f"Final return {fmean(row['score'] for row in last):.1f}, the mean of {len(last)} "
            f"episodes. The learning curve is {self.folder.path / 'curve.png'}"
        )
