"""A user's own environments, losses and encoders, importable by name as theirs would be."""

import itertools
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

import rcrl_modules as rcrl

# Every part of a run, in a few updates.
TINY = {
    "preset": "smoke",
    "env_steps": 24,
    "learning_starts": 12,
    "log_every": 12,
    "checkpoint_every": 12,
    "eval": {"every": 24, "episodes": 1},
    "agent.batch_size": 4,
    "aux.hidden": 4,
    "device": "cpu",
}
BOX, CHOICE = spaces.Box(-2, 3, (2,)), spaces.Discrete(3, start=-1)
IMAGE, VECTOR = spaces.Box(0, 255, (9, 14, 3), np.uint8), spaces.Box(-5, 5, (4,), np.float64)


class Noise(gym.Env):
    """Observes samples of its space, which follow the seed. It refuses an action out of bounds."""

    def __init__(self, observations=VECTOR, actions=BOX, length=5):
        self.observation_space, self.action_space, self.length = observations, actions, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        reward = self.np_random.random() + float(np.sum(action))
        return self.observe(), reward, False, self.steps == self.length, {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


def make_dict():
    return Noise(spaces.Dict(camera=IMAGE, arm=spaces.Dict(angles=VECTOR, mode=CHOICE)))


class GlobalNoise(Noise):
    """Seeds and draws from the global generators, as many environments do."""

    def reset(self, *, seed=None, options=None):
        torch.manual_seed(seed)
        return super().reset(seed=seed)

    def observe(self):
        return np.random.rand(4) + torch.rand(4).numpy()


class Unrepeatable(Noise):
    ticks = itertools.count()

    def observe(self):
        return np.full(4, next(self.ticks) / 1000)


class Rendered(Noise):
    """Its picture is 30x61, white on the left."""

    def __init__(self, render_mode=None):
        super().__init__(actions=CHOICE)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 5}
        self.render_mode = render_mode

    def render(self):
        assert self.render_mode == "rgb_array"
        picture = np.full((30, 61, 3), 10 * self.steps, np.uint8)
        picture[:, :30] = 255
        return picture


gym.register("Rendered-v0", lambda **arguments: Rendered(**arguments))


@dataclass
class Shrink(rcrl.Auxiliary):
    """Pulls the features towards a noisy point, from its own generator."""

    scale: float = 1.0

    def build(self, host):
        module = nn.Linear(host.features, 1)
        module.generator = host.generator
        return module

    def loss(self, module, batch):
        noise = torch.rand((), generator=module.generator)
        error = module(batch["features"]) - noise
        return {"loss": self.scale * error.square().mean(), "scale": torch.tensor(self.scale)}

    def probe(self, module, pairs):
        return {"rows": len(pairs["positive", "features"])}


class Normed(nn.Sequential):
    def __init__(self, spec):
        super().__init__(nn.Linear(spec.shape[0], 6), nn.BatchNorm1d(6), nn.Dropout(0.2))
