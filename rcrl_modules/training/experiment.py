"""An agent with its environments and replay: one step of all three, and their joint state."""

import math
import sys
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from rcrl_modules.agents import SHIPPED, agent_name
from rcrl_modules.agents.base import Clock
from rcrl_modules.auxiliary import title_of
from rcrl_modules.checks import SettingError
from rcrl_modules.data.controls import FixedLengthCounter
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.data.segments import SegmentCounter
from rcrl_modules.data.threshold import choose_threshold, cut_segments
from rcrl_modules.envs.simulator import Simulator, SimulatorEnv
from rcrl_modules.imports import folder_of, reference
from rcrl_modules.offline.encoder_file import load_encoder
from rcrl_modules.policy import Policy
from rcrl_modules.seeds import derive_seed, make_generator, other_streams, set_other_streams
from rcrl_modules.settings import plain
from rcrl_modules.training.plan import Plan
from rcrl_modules.training.settings import AUTO

BOUNDARIES = ["life_lost"]


class Experiment:
    """Steps the environments itself, since a TorchRL collector's state cannot be restored exactly.

    Attributes:
        method: the name for tables and plots.
        threshold: of the segments. None until the warm-up's rewards have set it.
        notes: for the user, on what the run has chosen or had to do. The loop takes them.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, run = plan, plan.settings
        self.notes: list[str] = []
        simulators = [plan.task.simulator(run) for _ in range(run.num_envs)]
        self.simulator, spaces = simulators[0], simulators[0].spaces
        self.evaluation_env = SimulatorEnv(plan.eval_task.simulator(run))
        _check_spaces(plan, self.simulator, self.evaluation_env.simulator)

        threshold = (
            self.simulator.segment_threshold if run.aux.threshold is None else run.aux.threshold
        )
        self.threshold = None if threshold in (None, AUTO) else float(threshold)
        seeds = [run.seed, *(derive_seed(run.seed, f"env {n}") for n in range(1, run.num_envs))]
        self._counters = [self._make_counter() for _ in simulators]
        self.envs = [
            SimulatorEnv(simulator, seed, clips_rewards=True).append_transform(counter)
            for simulator, seed, counter in zip(simulators, seeds, self._counters, strict=True)
        ]

        network = run.agent.Network(spaces, run.model, plan.encoder)
        self.pretraining, self.pretraining_recipe = load_encoder(network, plan)
        self.agent = run.agent.Agent(network, plan)
        self.agent.segment_threshold = self.threshold
        self.replay = FrameReplay(
            run.replay.capacity,
            spaces,
            n_step=run.replay.n_step,
            discount=run.agent.discount,
            device=plan.device,
            num_envs=run.num_envs,
            needs=plan.needs,
            generator=make_generator(run.seed, "pairs"),
            shuffle_labels=run.aux.shuffle_labels,
            sampler=self.agent.make_sampler(),
        )
        losses = "+".join(map(title_of, plan.added.values()))
        self.method = run.agent.title(losses, network, plan) + plan.control
        if run.pretrained is not None:
            self.method += ", frozen" if run.freeze_encoder else ", pre-trained"
        self.action_repeat = self.simulator.action_repeat
        self.stride = self.action_repeat * run.num_envs  # The env_steps of one `step`.
        self.agent_steps = 0
        self.total_agent_steps = math.ceil(run.env_steps / self.stride) * run.num_envs
        self.total_updates = self._updates_due(self.total_agent_steps)
        self._current = [env.reset() for env in self.envs]

    @property
    def env_steps(self) -> int:
        return self.agent_steps * self.action_repeat

    @property
    def policy(self) -> Policy:
        plan, run, network = self.plan, self.plan.settings, self.agent.network
        is_ours = type(run.agent) in SHIPPED.values()
        description: dict[str, Any] = {
            "agent": agent_name(type(run.agent)) if is_ours else reference(type(run.agent)),
            "encoder": run.encoder,
            "spaces": plain(network.spaces),
            "model": plain(run.model),
            "simulator": plan.task.arguments(run),
            "evaluation_simulator": plan.eval_task.arguments(run),
        }
        names = plan.task.base, plan.eval_task.base, run.encoder, description["agent"]
        description["folders"] = [*dict.fromkeys(filter(None, map(folder_of, names)))]
        return Policy(network, description)

    def step(self) -> list[dict[str, Tensor]]:
        """Acts in each environment, stores, and learns. Returns each update's outputs."""
        before = self.clock()
        if self.agent.busy:
            return self.agent.learn(self.replay, before)
        actions = self.agent.act(
            torch.stack([rows["observation"] for rows in self._current]), before
        )
        for number, action in enumerate(actions.unbind()):
            self._play(number, action)
        self.agent_steps += len(self.envs)
        after = self.clock()
        if before.warming_up and not after.warming_up:
            self._end_warm_up()
        return self.agent.learn(self.replay, after)

    def clock(self) -> Clock:
        steps, starts = self.agent_steps, self.plan.settings.learning_starts
        due = self._updates_due(steps)
        return Clock(steps, steps < starts, due, self.total_updates, self.total_agent_steps)

    def close(self) -> None:
        for env in (*self.envs, self.evaluation_env):
            env.simulator.close()

    def state_dict(self) -> dict[str, Any]:
        device = self.plan.device
        return {
            "agent_steps": self.agent_steps,
            "threshold": self.threshold,
            "envs": [env.snapshot() for env in self.envs],
            "current": [current.to_dict() for current in self._current],
            "agent": self.agent.state_dict(),
            "replay": self.replay.state_dict(),
            "generator": torch.get_rng_state(),
            "other_generators": plain(other_streams()),
            "cuda_generator": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.agent_steps = state["agent_steps"]
        if self.threshold is None and state["threshold"] is not None:
            self._set_threshold(state["threshold"])
        self.agent.load_state_dict(state["agent"])
        self.replay.load_state_dict(state["replay"])
        self._current = [TensorDict(current).clone() for current in state["current"]]
        lost = [n for n, env in enumerate(self.envs) if not env.restore(state["envs"][n])]
        for number in lost:
            self.replay.cut_episode(number)
            self._current[number] = self.envs[number].reset()
        if lost:
            self.notes.append(
                "the environment does not repeat an episode from its seed and actions, so a new "
                "episode starts, and this resume is not exact"
            )
        torch.set_rng_state(state["generator"])
        if state["other_generators"] is not None:
            set_other_streams(*state["other_generators"])
        if self.plan.device.type == "cuda" and state["cuda_generator"] is not None:
            torch.cuda.set_rng_state(state["cuda_generator"], self.plan.device)

    def _play(self, number: int, action: Tensor) -> None:
        """TorchRL's `step_and_maybe_reset`, without the checks that cost more than an emulator."""
        env, step = self.envs[number], self._current[number].set("action", action)
        after = self._counters[number]._step(step, env.base_env._step(step))
        self.replay.add(step.set("next", after), number)
        self._current[number] = env.reset() if after["done"] else after

    def _make_counter(self) -> SegmentCounter:
        if (length := self.plan.settings.aux.segment_length) is not None:
            return FixedLengthCounter(length, BOUNDARIES)
        # Until there is a threshold, only the boundaries close a segment.
        return SegmentCounter(
            sys.float_info.max if self.threshold is None else self.threshold, BOUNDARIES
        )

    def _set_threshold(self, threshold: float) -> None:
        self.threshold = self.agent.segment_threshold = threshold
        for counter in self._counters:
            counter.threshold = threshold

    def _end_warm_up(self) -> None:
        if note := self.agent.end_warm_up(self.replay):
            self.notes.append(note)
        if self.threshold is None and self.plan.settings.aux.segment_length is None:
            rewards = [step.reward for steps in self.replay.history() for step in steps]
            self._set_threshold(
                threshold := choose_threshold(rewards, self.simulator.largest_reward)
            )
            totals = cut_segments(self.replay, threshold)
            for current in self._current:
                total = totals.get(current["segment_id"].item(), 0.0)
                current["segment_reward"] = torch.tensor([total], dtype=torch.float64)
            self.notes.append(f"segment threshold: {threshold:g}, from the warm-up's rewards")

    def _updates_due(self, agent_steps: int) -> int:
        run = self.plan.settings
        return int((agent_steps - run.learning_starts) * run.updates_per_step)


def _check_spaces(plan: Plan, training: Simulator, evaluation: Simulator) -> None:
    ours, theirs = training.spaces, evaluation.spaces
    if not ours.suits(theirs):
        raise SettingError(
            f"eval_task must observe and act as the task does, within the same bounds ({ours}), "
            f"and it has {theirs}"
        )
    for name, loss in plan.losses.items() if not ours.has_images else ():
        if None in loss.needs().views.values():
            raise SettingError(f"aux={name} compares images, so it needs obs=pixels")
