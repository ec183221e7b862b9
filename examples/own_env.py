"""Your own environment: an image and a vector in a dict, on 4 copies at once.

python examples/own_env.py        # a smoke run; add "cpu" to learn the task
python recipes/train.py task=examples/own_env.py:Dot num_envs=4
"""

import sys

import gymnasium as gym
import numpy as np

import rcrl_modules as rcrl

SIZE = np.array([18, 26])


class Dot(gym.Env):
    """Steer a dot to a goal. Only the image shows the dot, and only the vector has the goal."""

    observation_space = gym.spaces.Dict(
        image=gym.spaces.Box(0, 255, (*SIZE + 2, 3), np.uint8), goal=gym.spaces.Box(-1, 1, (2,))
    )
    action_space = gym.spaces.Box(-3, 3, (2,))  # Pixels a step.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.dot, self.goal = self.np_random.uniform(0, SIZE - 1, (2, 2))
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.dot = np.clip(self.dot + action, 0, SIZE - 1)
        self.steps += 1
        reward = max(0.0, 1 - np.linalg.norm(self.dot - self.goal) / 15)
        return self.observe(), reward, False, self.steps == 25, {}

    def observe(self):
        image = np.zeros((*SIZE + 2, 3), np.uint8)
        row, column = self.dot.round().astype(int)
        image[row : row + 3, column : column + 3] = (255, 200, 0)
        return {"image": image, "goal": (2 * self.goal / (SIZE - 1) - 1).astype(np.float32)}


if __name__ == "__main__":
    preset = sys.argv[1] if len(sys.argv) > 1 else "smoke"
    run = rcrl.train(Dot, num_envs=4, preset=preset, resume="auto")
    observation, _ = Dot().reset(seed=0)
    print(f"Score {run.score:.1f} of at most 25. A first action: {run.policy(observation)}")
