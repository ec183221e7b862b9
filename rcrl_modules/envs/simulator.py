"""One TorchRL environment, with frame stacks and exact snapshots, over any simulator."""

import difflib
import math
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from rcrl_modules.checks import DivergedError, SettingError
from rcrl_modules.envs.spaces import WHOLE, Spaces, join_parts
from rcrl_modules.seeds import derive_seed


class Outcome(NamedTuple):
    reward: float
    terminated: bool
    truncated: bool
    life_lost: bool = False


class Simulator(ABC):
    """One environment, without stacking. An episode should follow from its seed and its actions."""

    spaces: Spaces
    action_repeat: int = 1
    is_repeatable: bool = True  # Whether that is known to hold.
    blank_history: bool = False  # Before an episode's start: zeros, or else its first frame.
    reward_limit: float | None = None  # Training clips each reward to this.
    largest_reward: float | None = None  # The most that one agent step can earn, where known.
    segment_threshold: float | None = None  # The suite's own, for aux.threshold=null.
    steps_per_second: float  # Agent steps in one second of simulated time.

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def step(self, action: np.ndarray) -> Outcome:
        """Repeats the action, and sums the rewards. It does not render."""

    @abstractmethod
    def observe(self) -> np.ndarray | dict[str, Tensor]:
        """The agent's frame, or one for each part: uint8 [C, H, W], or float32 [D]."""

    def frames(self) -> dict[str, Tensor]:
        """`observe`, always by part."""
        frame = self.observe()
        return frame if isinstance(frame, dict) else {WHOLE: torch.from_numpy(frame)}

    def factors(self) -> dict[str, np.ndarray]:
        """The true "state" and "distractor" behind the frame, as vectors, where they are known."""
        return {}

    def picture(self) -> np.ndarray | None:
        """A frame for people, uint8 [H, W, 3], if there is anything to see."""
        return None

    def close(self) -> None:
        return


class SimulatorEnv(EnvBase):
    """Writes "observation", the last frames joined on their first axis, and "life_lost"."""

    def __init__(self, simulator: Simulator, seed: int = 0, *, clips_rewards: bool = False) -> None:
        super().__init__()
        self.simulator = simulator
        self._limit = (clips_rewards and simulator.reward_limit) or math.inf
        self._frames: deque[dict[str, Tensor]] = deque(maxlen=simulator.spaces.frame_stack)
        self._actions: list[np.ndarray] = []
        self._set_seed(seed)
        flag = Categorical(2, (1,), dtype=torch.bool)
        self.observation_spec = Composite(observation=simulator.spaces.spec, life_lost=flag)
        self.action_spec = simulator.spaces.actions.spec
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

    def restore(self, snapshot: dict[str, Any]) -> bool:
        """Plays the episode again. Says whether it came to where it was, or else needs a reset."""
        self._seed, self._episodes = snapshot["seed"], snapshot["episodes"]
        self._start_episode()
        self._actions = list(snapshot["actions"].numpy().copy())
        if any(any(self.simulator.step(action)[1:3]) for action in self._actions):
            return False
        self._frames.extend({k: v.clone() for k, v in f.items()} for f in snapshot["frames"])
        if self.simulator.is_repeatable:
            return True  # Though another machine may render it a little differently.
        return all(torch.equal(x, self._frames[-1][k]) for k, x in self.simulator.frames().items())

    def _set_seed(self, seed: int | None) -> None:
        self._seed, self._episodes = seed or 0, 0

    def _start_episode(self) -> None:
        self.simulator.reset(derive_seed(self._seed, f"episode {self._episodes}"))
        self._actions = []

    def _reset(self, tensordict: TensorDictBase | None, **kwargs: Any) -> TensorDictBase:
        self._episodes += 1
        self._start_episode()
        history = frame = self.simulator.frames()
        if self.simulator.blank_history:
            history = {name: torch.zeros_like(part) for name, part in frame.items()}
        self._frames.extend([history] * self.simulator.spaces.frame_stack + [frame])
        return self._output(Outcome(0.0, False, False)).exclude("reward")

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        action = tensordict["action"].detach().cpu().numpy().copy()
        if not np.isfinite(action).all():
            raise DivergedError(f"the action is {action}")
        self._actions.append(action)
        outcome = self.simulator.step(action)
        self._frames.append(self.simulator.frames())
        return self._output(outcome)

    def _output(self, outcome: Outcome) -> TensorDictBase:
        flags = np.array([*outcome[1:], outcome.terminated or outcome.truncated], bool)[:, None]
        tensors = dict(zip((*Outcome._fields[1:], "done"), torch.from_numpy(flags), strict=True))
        reward = np.array([outcome.reward], np.float32).clip(-self._limit, self._limit)
        tensors["reward"] = torch.from_numpy(reward)
        stacks = {name: torch.cat([f[name] for f in self._frames]) for name in self._frames[0]}
        return TensorDict({**tensors, "observation": join_parts(stacks)})


def match_task(name: str, tasks: Iterable[str]) -> str:
    """The task that `name` spells, in any letter case with any separators, or as a Gymnasium id."""

    def letters(text: str) -> str:
        return re.sub(r"^ale/|(noframeskip|deterministic)?-v\d$|[^a-z0-9]", "", text.lower())

    known = {letters(task): task for task in tasks}
    if letters(name) not in known:
        nearest = difflib.get_close_matches(letters(name), known, n=1, cutoff=0)[0]
        raise SettingError(f"unknown task {name!r}. The nearest is {known[nearest]!r}")
    return known[letters(name)]
