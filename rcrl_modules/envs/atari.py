"""The Arcade Learning Environment under the Atari-100k protocol.

The stock wrappers restart the game at a lost life, act at random for no-ops, or cannot be saved.
"""

from dataclasses import dataclass

import numpy as np

from rcrl_modules.envs.simulator import Outcome, Simulator, match_task
from rcrl_modules.envs.spaces import Actions, Spaces
from rcrl_modules.extras import require
from rcrl_modules.settings import setting

SIZE = 84
NOOP = 0  # The emulator's own number for it. A game's minimal action set may start elsewhere.
TWO_PLAYERS_ONLY = {"combat", "joust", "maze_craze", "warlords"}  # Loading one ends the process.


@dataclass(kw_only=True)
class AtariSettings:
    frame_stack: int = setting(4, 1)
    action_repeat: int = setting(4, 1)
    max_noops: int = setting(30, 0)  # Frames without input at the start of a game.
    episode_env_steps: int = setting(108_000, 1)
    sticky_actions: float = setting(0.0, 0, 1)  # Each frame's chance to repeat the last action.
    colour: bool = False  # RGB at half the screen's size, in place of 84x84 grey.


def games() -> set[str]:
    require("atari", "ale_py")
    from ale_py import roms

    return set(roms.get_all_rom_ids()) - TWO_PLAYERS_ONLY


def find_game(name: str) -> str:
    """`ms_pacman`, from `ms_pacman`, `MsPacman` or `ALE/MsPacman-v5`."""
    return match_task(name, games())


class AtariSimulator(Simulator):
    """Plays whole games for raw score: a lost life is only reported."""

    blank_history = True
    reward_limit = 1.0
    segment_threshold = 0.0

    def __init__(self, task: str, settings: AtariSettings) -> None:
        game = find_game(task)
        from ale_py import ALEInterface, LoggerMode, roms

        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._ale = ALEInterface()
        self._ale.setInt("random_seed", 1)
        # `step` makes actions stick, from the episode's seed. The emulator's own draws ignore it.
        self._ale.setFloat("repeat_action_probability", 0.0)
        self._ale.loadROM(str(roms.get_rom_path(game)))
        self._power_on = self._ale.cloneState(include_rng=True)
        self._actions = self._ale.getMinimalActionSet()
        self._settings = settings
        actions = Actions(count=len(self._actions), discrete=True)
        height, width = self._ale.getScreenDims()
        shape = [3, height // 2, width // 2] if settings.colour else [1, SIZE, SIZE]
        self.spaces = Spaces.of_frames(shape, actions, settings.frame_stack)
        self.action_repeat = settings.action_repeat
        self.steps_per_second = 60 / self.action_repeat
        self._screens = np.zeros((2, height, width, *[3] * settings.colour), np.uint8)
        self._grab = self._ale.getScreenRGB if settings.colour else self._ale.getScreenGrayscale

    def reset(self, seed: int) -> None:
        self._ale.restoreState(self._power_on)  # Some games carry memory over a plain reset.
        self._ale.reset_game()
        self._chance, self._held = np.random.default_rng(seed), NOOP
        for _ in range(self._chance.integers(self._settings.max_noops + 1)):
            self._ale.act(NOOP)
            if self._ale.game_over():
                self._ale.reset_game()
        self._screens[:] = self._grab()
        self._env_steps = 0

    def step(self, action: np.ndarray) -> Outcome:
        lives, reward, terminated, truncated = self._ale.lives(), 0.0, False, False
        for frames_left in reversed(range(self.action_repeat)):
            if self._chance.random() >= self._settings.sticky_actions:
                self._held = self._actions[int(action)]
            reward += self._ale.act(self._held)
            self._env_steps += 1
            terminated = self._ale.game_over()
            truncated = not terminated and self._env_steps >= self._settings.episode_env_steps
            if frames_left < 2 or terminated or truncated:
                self._screens[0] = self._screens[1]
                self._grab(self._screens[1])
            if terminated or truncated:
                break
        # Q*bert shows no lives for a few frames before its game ends, which is not a second end.
        return Outcome(reward, terminated, truncated, life_lost=0 < self._ale.lives() < lives)

    def observe(self) -> np.ndarray:
        from rcrl_kernels._resize import brighter_resized  # It imports Numba.

        # Games draw some sprites only on every other frame.
        if self._settings.colour:
            screen = self._screens.max(0).transpose(2, 0, 1).astype(np.uint16)
            rows = screen[:, ::2] + screen[:, 1::2]
            return ((rows[..., ::2] + rows[..., 1::2] + 2) // 4).astype(np.uint8)
        return brighter_resized(self._screens, SIZE)[None]

    def picture(self) -> np.ndarray:
        return self._ale.getScreenRGB().repeat(2, 0).repeat(2, 1)
