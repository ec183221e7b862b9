"""Small environments whose every step is known."""

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, PrioritizedSampler, Unbounded
from torchrl.envs import EnvBase

from rcrl_modules import SegmentCounter
from rcrl_modules.envs.simulator import Outcome, Simulator
from rcrl_modules.envs.spaces import Actions, Spaces

try:
    PrioritizedSampler(1, 1.0, 1.0)
    HAS_EXTENSION = True
except RuntimeError:  # TorchRL's C++ extension loads on only one version of torch.
    HAS_EXTENSION = False
needs_extension = pytest.mark.skipif(not HAS_EXTENSION, reason="no stock prioritized sampler")


class ScriptedEnv(EnvBase):
    """Episodes of `length` steps. Step t pays rewards[t % len(rewards)], and observes t."""

    def __init__(self, length=7, rewards=(0.0, 0.0, 1.0), life_lost_at=None):
        super().__init__()
        self.length, self.rewards, self.life_lost_at = length, rewards, life_lost_at
        self.observation_spec = Composite(
            t=Unbounded((1,), dtype=torch.int64), life_lost=Categorical(2, (1,), dtype=torch.bool)
        )
        self.action_spec = Categorical(2)
        self.reward_spec = Unbounded((1,))

    def _reset(self, tensordict, **kwargs):
        self.t = 0
        return TensorDict(t=torch.tensor([0]), life_lost=torch.tensor([False]))

    def _step(self, tensordict):
        self.t += 1
        return TensorDict(
            t=torch.tensor([self.t]),
            life_lost=torch.tensor([self.t - 1 == self.life_lost_at]),
            reward=torch.tensor([self.rewards[(self.t - 1) % len(self.rewards)]]),
            done=torch.tensor([self.t == self.length]),
        )

    def _set_seed(self, seed):
        pass


def counted(**arguments):
    """Here, so that spawned workers can import it."""
    return ScriptedEnv(**arguments).append_transform(SegmentCounter())


def image_spaces(frame_shape, frame_stack):
    return Spaces.of_frames(frame_shape, Actions(count=1, discrete=False), frame_stack)


class CountingSimulator(Simulator):
    """Its frames count 1, 2, 3... through resets, and its steps follow a list of outcomes."""

    def __init__(self, outcomes, frame_stack, blank_history):
        self.outcomes, self.blank_history = outcomes, blank_history
        self.spaces = image_spaces([1, 2, 2], frame_stack)
        self.steps = self.count = 0

    def reset(self, seed):
        pass

    def step(self, action):
        self.steps += 1
        return Outcome(*self.outcomes[self.steps - 1])

    def observe(self):
        self.count += 1
        return np.full((1, 2, 2), self.count % 256, np.uint8)


def plain_segments(rewards, ends, threshold):
    """The segment rule as a list of lists of step numbers."""
    segments = [[]]
    for t, end in enumerate(ends):
        segments[-1].append(t)
        if end or sum(abs(rewards[k]) for k in segments[-1]) > threshold:
            segments.append([])
    return [segment for segment in segments if segment]


def groups(ids):
    """The step numbers of each id, in order of first appearance."""
    found = {}
    for t, id_ in enumerate(ids.flatten().tolist()):
        found.setdefault(id_, []).append(t)
    return list(found.values())
