"""One TorchRL environment, with frame stacks and exact snapshots, over any simulator."""

import difflib
import re
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Categorical, Composite, TensorSpec, Unbounded
from torchrl.envs import EnvBase

from rcrl_modules.checks import DivergedError, SettingError
from rcrl_modules.seeds import derive_seed


class Outcome(NamedTuple):
    reward: float
    terminated: bool
    truncated: bool
    life_lost: bool = False


class Simulator(Protocol):
    """An episode must follow from its seed and its actions alone."""

    arguments: dict[str, Any]  # Plain values, from which `make_simulator` builds it again.
    action_spec: TensorSpec
    action_repeat: int
    frame_stack: int
    blank_history: bool  # Before an episode's start: zeros, or else its first frame.
    segment_threshold: float  # What aux.threshold=null means for these rewards.

    @property
    def steps_per_second(self) -> float:
        """Agent steps in one second of simulated time."""

    def reset(self, seed: int) -> None: ...

    def step(self, action: np.ndarray) -> Outcome:
        """Repeats the action, and sums the rewards. It does not render."""

    def observe(self) -> np.ndarray:
        """The agent's frame: uint8 [C, H, W], or a float32 state [D]."""

    def picture(self) -> np.ndarray:
        """A frame for people: uint8 [H, W, 3]."""


class SimulatorEnv(EnvBase):
    """Writes "observation", the last frames joined on their first axis, and "life_lost"."""

    def __init__(self, simulator: Simulator, seed: int = 0) -> None:
        super().__init__()
        self.simulator = simulator
        self._frames: deque[torch.Tensor] = deque(maxlen=simulator.frame_stack)
        self._actions: list[np.ndarray] = []
        self._set_seed(seed)
        observation = self._reset(None)["observation"]
        self._set_seed(seed)
        flag = Categorical(2, (1,), dtype=torch.bool)
        self.observation_spec = Composite(
            observation=Unbounded(observation.shape, dtype=observation.dtype), life_lost=flag
        )
        self.action_spec = simulator.action_spec
        self.reward_spec = Unbounded((1,))
        self.done_spec = Composite(done=flag, terminated=flag, truncated=flag)

    def snapshot(self) -> dict[str, Any]:
        """The episode's seed and actions stand in for a simulator state that is hard to save."""
        return {
            "seed": self._seed,
            "episodes": self._episodes,
            "actions": torch.from_numpy(np.array(self._actions)),
            "frames": list(self._frames),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._seed, self._episodes = snapshot["seed"], snapshot["episodes"]
        self._start_episode()
        self._actions = list(snapshot["actions"].numpy())
        for action in self._actions:
            self.simulator.step(action)
        self._frames.extend(snapshot["frames"])

    def _set_seed(self, seed: int | None) -> None:
        self._seed, self._episodes = seed or 0, 0

    def _start_episode(self) -> None:
        self.simulator.reset(derive_seed(self._seed, f"episode {self._episodes}"))
        self._actions = []

    def _reset(self, tensordict: TensorDictBase | None, **kwargs: Any) -> TensorDictBase:
        self._episodes += 1
        self._start_episode()
        frame = torch.from_numpy(self.simulator.observe())
        history = torch.zeros_like(frame) if self.simulator.blank_history else frame
        self._frames.extend([history] * self.simulator.frame_stack + [frame])
        return self._output(Outcome(0.0, False, False)).exclude("reward")

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        action = tensordict["action"].detach().cpu().numpy().copy()
        if not np.isfinite(action).all():
            raise DivergedError(f"the action is {action}")
        self._actions.append(action)
        outcome = self.simulator.step(action)
        self._frames.append(torch.from_numpy(self.simulator.observe()))
        return self._output(outcome)

    def _output(self, outcome: Outcome) -> TensorDictBase:
        values = outcome._asdict() | {"done": outcome.terminated or outcome.truncated}
        tensors = {key: torch.tensor([value]) for key, value in values.items()}
        return TensorDict({**tensors, "observation": torch.cat(list(self._frames))})


def match_task(name: str, tasks: Iterable[str]) -> str:
    """The task that `name` spells, in any letter case with any separators, or as a Gymnasium id."""

    def letters(text: str) -> str:
        return re.sub(r"^ale/|(noframeskip|deterministic)?-v\d$|[^a-z0-9]", "", text.lower())

    known = {letters(task): task for task in tasks}
    if letters(name) not in known:
        nearest = difflib.get_close_matches(letters(name), known, n=1, cutoff=0)[0]
        raise SettingError(f"unknown task {name!r}. The nearest is {known[nearest]!r}")
    return known[letters(name)]
