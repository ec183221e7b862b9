"""An agent with its environment and replay: one step of all three, and their joint state."""

import math
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.envs import EnvBase

from rcrl_modules.checks import SettingError
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.learners.base import Learner
from rcrl_modules.training.settings import RunSettings


class Experiment:
    """Steps the environment itself, because a TorchRL collector's state cannot be restored exactly.

    Args:
        method: the name for tables and plots.
        env: a `SimulatorEnv` with a `SegmentCounter`.
    """

    def __init__(
        self, method: str, env: EnvBase, learner: Learner, replay: FrameReplay, run: RunSettings
    ) -> None:
        if run.learning_starts < run.replay.n_step:
            raise SettingError(
                f"learning_starts must be at least replay.n_step={run.replay.n_step}; "
                f"got {run.learning_starts}"
            )
        self.method, self.env, self.learner, self.replay = method, env, learner, replay
        self.action_repeat: int = env.simulator.action_repeat
        self.agent_steps = 0
        self._run = run
        self.total_updates = self._updates_due(math.ceil(run.env_steps / self.action_repeat))
        self._current = env.reset()

    @property
    def env_steps(self) -> int:
        return self.agent_steps * self.action_repeat

    def step(self) -> list[dict[str, Tensor]]:
        """Acts, stores, samples and updates. Returns each update's outputs."""
        warming_up = self.agent_steps < self._run.learning_starts
        action = self.learner.explore(self._current["observation"], warming_up=warming_up)
        step, self._current = self.env.step_and_maybe_reset(self._current.set("action", action))
        self.replay.add(step)
        self.agent_steps += 1
        return [
            self.learner.update(self.replay, min(1, done / max(1, self.total_updates)))
            for done in range(self.learner.updates, self._updates_due(self.agent_steps))
        ]

    def state_dict(self) -> dict[str, Any]:
        device = self.learner.device
        return {
            "agent_steps": self.agent_steps,
            "env": self.env.snapshot(),
            "current": self._current.to_dict(),
            "learner": self.learner.state_dict(),
            "replay": self.replay.state_dict(),
            "generator": torch.get_rng_state(),
            "cuda_generator": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.agent_steps = state["agent_steps"]
        self.env.restore(state["env"])
        self._current = TensorDict(state["current"]).clone()
        self.learner.load_state_dict(state["learner"])
        self.replay.load_state_dict(state["replay"])
        torch.set_rng_state(state["generator"])
        if self.learner.device.type == "cuda" and state["cuda_generator"] is not None:
            torch.cuda.set_rng_state(state["cuda_generator"], self.learner.device)

    def _updates_due(self, agent_steps: int) -> int:
        return int((agent_steps - self._run.learning_starts) * self._run.updates_per_step)
