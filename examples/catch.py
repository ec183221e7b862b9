"""SimPLe on a small game: its policy learns only inside a video model of it.

python examples/catch.py        # a smoke run; add "cpu" to learn the game
python recipes/train.py task=examples/catch.py:Catch agent=simple aux=none
"""

import sys

import gymnasium as gym
import numpy as np

import rcrl_modules as rcrl

SIDE, CELL, BALLS = 8, 2, 10


class Catch(gym.Env):
    """Balls fall one by one from random columns. A catch earns 1, and a miss costs 1."""

    observation_space = gym.spaces.Box(0, 255, (SIDE * CELL, SIDE * CELL, 1), np.uint8)
    action_space = gym.spaces.Discrete(3, start=-1)  # The paddle's move.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.paddle, self.column = self.np_random.integers(SIDE, size=2)
        self.row, self.balls = 0, 0
        return self.observe(), {}

    def step(self, action):
        self.paddle = np.clip(self.paddle + action, 0, SIDE - 1)
        self.row, reward = self.row + 1, 0
        if self.row == SIDE - 1:
            reward = 1 if self.paddle == self.column else -1
            self.row, self.column, self.balls = 0, self.np_random.integers(SIDE), self.balls + 1
        return self.observe(), reward, False, self.balls == BALLS, {}

    def observe(self):
        cells = np.zeros((SIDE, SIDE, 1), np.uint8)
        cells[-1, self.paddle], cells[self.row, self.column] = 136, 255
        return cells.repeat(CELL, 0).repeat(CELL, 1)


if __name__ == "__main__":
    preset = sys.argv[1] if len(sys.argv) > 1 else "smoke"
    run = rcrl.train(Catch, "simple", aux="none", preset=preset, resume="auto")
    run.evaluate(episodes=1, video=True)  # The game on the left, and the model on the right.
    print(f"Score {run.score:.1f} of at most {BALLS}")
