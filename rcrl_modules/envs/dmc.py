"""The DeepMind Control suite. TorchRL's own wrapper renders every repeated frame."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import torch

from rcrl_modules.checks import SettingError
from rcrl_modules.envs.simulator import Outcome, Simulator, match_task
from rcrl_modules.envs.spaces import Actions, Spaces
from rcrl_modules.extras import require
from rcrl_modules.settings import setting

# Listed here, so that a report needs no simulator, and a run chooses its GPU before any import.
CONTROL_DOMAINS = {
    "acrobot": "swingup swingup_sparse",
    "ball_in_cup": "catch",
    "cartpole": "balance balance_sparse swingup swingup_sparse three_poles two_poles",
    "cheetah": "run",
    "dog": "fetch run stand trot walk",
    "finger": "spin turn_easy turn_hard",
    "fish": "swim upright",
    "hopper": "hop stand",
    "humanoid": "run run_pure_state stand walk",
    "humanoid_CMU": "run stand walk",
    "lqr": "lqr_2_1 lqr_6_2",
    "manipulator": "bring_ball bring_peg insert_ball insert_peg",
    "pendulum": "swingup",
    "point_mass": "easy hard",
    "quadruped": "escape fetch run walk",
    "reacher": "easy hard",
    "stacker": "stack_2 stack_4",
    "swimmer": "swimmer15 swimmer6",
    "walker": "run stand walk",
}
CONTROL_TASKS = [f"{d}-{name}" for d, names in CONTROL_DOMAINS.items() for name in names.split()]
USUAL_EPISODE = 1000
USUAL_ACTION_REPEAT = {"cartpole": 8, "finger": 2, "walker": 2}  # Elsewhere it is 4.
EGL_DEVICE = "MUJOCO_EGL_DEVICE_ID"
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
    episode_env_steps: int = setting(USUAL_EPISODE, 1)
    fast_render: bool = False  # Drops shadows, reflections and multisampling: another picture.
    antialias: bool = False  # Keeps multisampling under fast_render, to show motion within a pixel.


def dmc_tasks() -> list[str]:
    require("dmc", "dm_control")
    return CONTROL_TASKS


def find_dmc_task(name: str) -> str:
    return match_task(name, dmc_tasks())


def action_repeat(task: str, settings: DMCSettings) -> int:
    return settings.action_repeat or USUAL_ACTION_REPEAT.get(task.partition("-")[0], 4)


@cache
def state_size(task: str) -> int:
    """Without any distractor's numbers."""
    return len(DMCSimulator(task.partition("+")[0], DMCSettings(), None).observe())


class DMCSimulator(Simulator):
    """Takes actions in [-1, 1], and reports the time limit as a truncation.

    With `render_size=None` it gives states in place of pixels.
    """

    def __init__(self, task: str, settings: DMCSettings, render_size: int | None) -> None:
        domain, name = find_dmc_task(task).split("-")
        # lqr draws its model from this seed, and has no time limit of its own.
        arguments: dict[str, float] = {"random": 0}
        if settings.episode_env_steps > USUAL_EPISODE:
            arguments["time_limit"] = float("inf")
        self._env = _import_suite().load(domain, name, task_kwargs=arguments)
        if render_size is None and name == "escape":
            start = self._env.task.initialize_episode
            self._env.task.initialize_episode = lambda physics: start(
                physics if self._cameras else _WithoutRenderer(physics)
            )
        self._settings, self._render_size = settings, render_size
        self._camera_id = 2 if domain == "quadruped" else 0
        self._cameras: dict[int, Any] = {}  # By size. physics.render builds one for every frame.
        self.action_repeat = action_repeat(domain, settings)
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
        return self.factors()["state"]

    def factors(self) -> dict[str, np.ndarray]:
        parts = self._time_step.observation.values()
        return {"state": np.concatenate([np.ravel(part) for part in parts]).astype(np.float32)}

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


class _WithoutRenderer:
    """Escape asks its physics for a renderer to update, and the question starts one."""

    contexts = None

    def __init__(self, physics: Any) -> None:
        self._physics = physics

    def __getattr__(self, name: str) -> Any:
        return getattr(self._physics, name)


def _import_suite() -> ModuleType:
    """Imported late: with Mesa's EGL loaded first, TorchRL's import of Triton crashes."""
    require("dmc", "dm_control")
    ours = sys.platform == "linux" and "MUJOCO_GL" not in os.environ
    if ours:
        os.environ["MUJOCO_GL"] = "egl"
    if (
        "dm_control.suite" not in sys.modules
        and EGL_DEVICE not in os.environ
        and (gpu := _current_gpu())
    ):
        os.environ[EGL_DEVICE] = gpu
        with suppress(RuntimeError, ImportError):  # If EGL has no such device, it takes its first.
            import_module("dm_control.suite")
        del os.environ[EGL_DEVICE]
    try:
        from dm_control import suite
    except Exception as error:
        if not ours:
            raise _no_renderer(error) from error
        # States need no renderer. The first render says what to install.
        os.environ["MUJOCO_GL"] = "off"
        from dm_control import suite
    return suite


def _current_gpu() -> str | None:
    """The machine's own number for the run's GPU, unless it is the first. EGL counts them all."""
    if not torch.cuda.is_initialized():
        return None
    number = torch.cuda.current_device()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    name = visible.split(",")[number].strip() if visible else str(number)
    return name if name.isdigit() and int(name) else None


def _no_renderer(error: Exception) -> SettingError:
    return SettingError(NO_RENDERER.format(error=error))
