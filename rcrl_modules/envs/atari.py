"""The Arcade Learning Environment under the Atari-100k protocol.

The stock wrappers restart the game at a lost life, act at random for no-ops, or cannot be saved.
"""

from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor
from torchrl.data import Categorical

from rcrl_modules.envs.simulator import Outcome, match_task
from rcrl_modules.extras import require
from rcrl_modules.settings import between

SIZE = 84
NOOP = 0  # The emulator's own number for it. A game's minimal action set may start elsewhere.
TWO_PLAYERS_ONLY = {"combat", "joust", "maze_craze", "warlords"}  # Loading one ends the process.


@dataclass(kw_only=True)
class AtariSettings:
    """recipes/configs/rainbow_atari.yaml explains each."""

    frame_stack: int = between(1)
    action_repeat: int = between(1)
    max_noops: int = between(0)
    episode_env_steps: int = between(1)


def find_game(name: str) -> str:
    """`ms_pacman`, from `ms_pacman`, `MsPacman` or `ALE/MsPacman-v5`."""
    require("atari", "ale_py")
    from ale_py import roms

    return match_task(name, set(roms.get_all_rom_ids()) - TWO_PLAYERS_ONLY)


class AtariSimulator:
    """Plays whole games for raw score: a lost life is only reported."""

    blank_history = True
    segment_threshold = 0.0

    def __init__(self, task: str, settings: AtariSettings) -> None:
        self.arguments = {"suite": "atari", "task": task, "settings": asdict(settings)}
        game = find_game(task)
        from ale_py import ALEInterface, LoggerMode, roms

        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._ale = ALEInterface()
        self._ale.setInt("random_seed", 1)
        self._ale.setFloat("repeat_action_probability", 0.0)
        self._ale.loadROM(str(roms.get_rom_path(game)))
        self._power_on = self._ale.cloneState(include_rng=True)
        self._actions = self._ale.getMinimalActionSet()
        self._settings = settings
        self.action_spec = Categorical(len(self._actions))
        self.action_repeat, self.frame_stack = settings.action_repeat, settings.frame_stack
        self.steps_per_second = 60 / self.action_repeat
        height, width = self._ale.getScreenDims()
        self._screens = np.zeros((2, height, width), np.uint8)
        self._rows, self._columns = _area_weights(height), _area_weights(width).T

    def reset(self, seed: int) -> None:
        self._ale.restoreState(self._power_on)  # Some games carry memory over a plain reset.
        self._ale.reset_game()
        for _ in range(np.random.default_rng(seed).integers(self._settings.max_noops + 1)):
            self._ale.act(NOOP)
            if self._ale.game_over():
                self._ale.reset_game()
        self._screens[:] = self._ale.getScreenGrayscale()
        self._env_steps = 0

    def step(self, action: np.ndarray) -> Outcome:
        lives, reward, terminated, truncated = self._ale.lives(), 0.0, False, False
        for frames_left in reversed(range(self.action_repeat)):
            reward += self._ale.act(self._actions[int(action)])
            self._env_steps += 1
            terminated = self._ale.game_over()
            truncated = not terminated and self._env_steps >= self._settings.episode_env_steps
            if frames_left < 2 or terminated or truncated:
                self._screens[0] = self._screens[1]
                self._ale.getScreenGrayscale(self._screens[1])
            if terminated or truncated:
                break
        # Q*bert shows no lives for a few frames before its game ends, which is not a second end.
        return Outcome(reward, terminated, truncated, life_lost=0 < self._ale.lives() < lives)

    def observe(self) -> np.ndarray:
        # Games draw some sprites only on every other frame.
        screen = torch.from_numpy(np.maximum(*self._screens)).float()
        return (self._rows @ screen @ self._columns).round().byte()[None].numpy()

    def picture(self) -> np.ndarray:
        return self._ale.getScreenRGB().repeat(2, 0).repeat(2, 1)


def _area_weights(length: int) -> Tensor:
    """[SIZE, length]: the share of each output pixel that each input pixel covers."""
    edges = torch.linspace(0, length, SIZE + 1, dtype=torch.float64)[:, None]
    pixel = torch.arange(length)
    overlap = (edges[1:].minimum(pixel + 1) - edges[:-1].maximum(pixel)).clamp_min(0)
    return (overlap * SIZE / length).float()
