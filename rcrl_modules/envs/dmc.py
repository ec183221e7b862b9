"""The DeepMind Control suite. TorchRL's own wrapper renders every repeated frame."""

import os
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from rcrl_modules.checks import SettingError
from rcrl_modules.envs.simulator import Outcome, Simulator, match_task
from rcrl_modules.envs.spaces import Actions, Spaces
from rcrl_modules.extras import require
from rcrl_modules.settings import setting

USUAL_ACTION_REPEAT = {"cartpole": 8, "finger": 2, "walker": 2}  # Elsewhere it is 4.
NO_RENDERER = (
    "dm_control cannot render ({error}). Without a screen it needs EGL: "
    "on Debian or Ubuntu, run  sudo apt-get install libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri "
    "libopengl0. Leave MUJOCO_GL unset, or set it to egl if your program imports dm_control itself"
)


@dataclass(kw_only=True)
class DMCSettings:
    frame_stack: int = setting(3, 1)
    # null: 8 on cartpole, 2 on finger and walker, 4 elsewhere.
    action_repeat: int | None = setting(None, 1)
    episode_env_steps: int = setting(1000, 1)
    fast_render: bool = False  # Drops shadows, reflections and multisampling: another picture.
    antialias: bool = False  # Keeps multisampling under fast_render, to show motion within a pixel.


def dmc_tasks() -> list[str]:
    return ["-".join(task) for task in _import_suite().ALL_TASKS]


def find_dmc_task(name: str) -> str:
    return match_task(name, dmc_tasks())


class DMCSimulator(Simulator):
    """Takes actions in [-1, 1], and reports the time limit as a truncation.

    With `render_size=None` it gives states in place of pixels.
    """

    def __init__(self, task: str, settings: DMCSettings, render_size: int | None) -> None:
        domain, name = find_dmc_task(task).split("-")
        # lqr draws its model from this seed, and has no time limit of its own.
        self._env = _import_suite().load(domain, name, task_kwargs={"random": 0})
        self._settings, self._render_size = settings, render_size
        self._camera_id = 2 if domain == "quadruped" else 0
        self._cameras: dict[int, Any] = {}  # By size. physics.render builds one for every frame.
        self.action_repeat = settings.action_repeat or USUAL_ACTION_REPEAT.get(domain, 4)
        self.segment_threshold = self.largest_reward = float(self.action_repeat)
        self.steps_per_second = 1 / (self._env.control_timestep() * self.action_repeat)
        spec = self._env.action_spec()
        unlimited = spec.maximum >= 1e10  # MuJoCo's infinity
        self._low = np.where(unlimited, -1, spec.minimum)
        self._high = np.where(unlimited, 1, spec.maximum)
        if settings.fast_render and not settings.antialias:
            self._env.physics.model.vis.quality.offsamples = 0
        self.reset(0)
        actions = Actions(count=spec.shape[0], discrete=False)
        stack = settings.frame_stack if render_size else 1
        self.spaces = Spaces.of_frames([*self.observe().shape], actions, stack)

    def reset(self, seed: int) -> None:
        self._env.task.random.seed(seed)
        self._time_step, self._env_steps = self._env.reset(), 0

    def step(self, action: np.ndarray) -> Outcome:
        control = self._low + (action.astype(np.float64) + 1) / 2 * (self._high - self._low)
        reward, done = 0.0, False
        for _ in range(self.action_repeat):
            self._time_step = self._env.step(control)
            self._env_steps += 1
            reward += float(self._time_step.reward)
            done = self._time_step.last() or self._env_steps >= self._settings.episode_env_steps
            if done:
                break
        terminated = bool(self._time_step.discount == 0)
        return Outcome(reward, terminated, truncated=done and not terminated)

    def observe(self) -> np.ndarray:
        if self._render_size:
            return self._render(self._render_size).transpose(2, 0, 1).copy()
        parts = self._time_step.observation.values()
        return np.concatenate([np.ravel(part) for part in parts]).astype(np.float32)

    def picture(self) -> np.ndarray:
        return self._render(256).copy()

    def _render(self, size: int) -> np.ndarray:
        """The camera's own buffer, which its next frame overwrites."""
        flags = {"shadow": False, "reflection": False} if self._settings.fast_render else None
        try:
            if size not in self._cameras:
                from dm_control.mujoco import Camera

                self._cameras[size] = Camera(self._env.physics, size, size, self._camera_id)
            return self._cameras[size].render(render_flag_overrides=flags)
        except Exception as error:  # Each OpenGL backend fails with its own type.
            raise _no_renderer(error) from error


def _import_suite() -> ModuleType:
    """Imported late: with Mesa's EGL loaded first, TorchRL's import of Triton crashes."""
    require("dmc", "dm_control")
    ours = sys.platform == "linux" and "MUJOCO_GL" not in os.environ
    if ours:
        os.environ["MUJOCO_GL"] = "egl"
    try:
        from dm_control import suite
    except Exception as error:
        if not ours:
            raise _no_renderer(error) from error
        # States need no renderer. The first render says what to install.
        os.environ["MUJOCO_GL"] = "off"
        from dm_control import suite
    return suite


def _no_renderer(error: Exception) -> SettingError:
    return SettingError(NO_RENDERER.format(error=error))
