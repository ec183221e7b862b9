"""The user's own environment, from Gymnasium or TorchRL, as a simulator."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torchrl.data import Composite
from torchrl.envs import EnvBase

from rcrl_modules.checks import SettingError, warn
from rcrl_modules.envs.read_spaces import is_unbounded, leaves, read_actions, read_parts
from rcrl_modules.envs.simulator import Outcome, Simulator
from rcrl_modules.envs.spaces import WHOLE, Part, Spaces, as_tensor
from rcrl_modules.extras import require
from rcrl_modules.imports import import_place
from rcrl_modules.seeds import Streams
from rcrl_modules.settings import setting

PREFIX = "gym:"
RENDER_SIZE = 84
RESET, STEP = ("observation", "info"), ("observation", "reward", "terminated", "truncated", "info")
LONGEST_EPISODE = 10_000  # Or a policy that never reaches the goal is evaluated for ever.


@dataclass(kw_only=True)
class GymSettings:
    frame_stack: int = setting(1, 1)
    action_repeat: int = setting(1, 1)
    # null: the limit that Gymnasium has registered, or else LONGEST_EPISODE.
    episode_env_steps: int | None = setting(None, 1)
    # Larger images shrink to this on their longer side. null: only renders do, to RENDER_SIZE.
    image_size: int | None = setting(None, 1)
    channels: str | None = setting(None, choices=("first", "last"))  # null: the shorter axis.
    observation_keys: list[str] | None = setting(None)  # The parts of a dict to use. null: all.
    action_limit: float | None = setting(None, 1e-12)  # Stands in for an infinite bound. null: 1.


class _Gymnasium:
    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.name = env.spec.id if env.spec else type(env.unwrapped).__name__
        self.limit = env.spec and env.spec.max_episode_steps

    def reset(self, seed: int) -> Any:
        observation, self.info = _as_gymnasium(self.env.reset(seed=seed), "reset", RESET)
        return observation

    def step(self, action: torch.Tensor) -> Sequence[Any]:
        # [()], since a Discrete action may be a dict's key.
        *outcome, self.info = _as_gymnasium(self.env.step(action.numpy()[()]), "step", STEP)
        return outcome

    def render(self) -> np.ndarray | None:
        from gymnasium.error import DependencyNotInstalled

        if "rgb_array" not in self.env.metadata.get("render_modes", ()):
            return self.env.render() if self.env.render_mode == "rgb_array" else None
        self.env.unwrapped.render_mode = "rgb_array"
        try:
            return self.env.render()
        except DependencyNotInstalled as error:
            raise SettingError(f"{self.name} cannot render: {error}") from None


class _TorchRL:
    limit = info = None

    def __init__(self, env: EnvBase) -> None:
        if len(env.action_keys) != 1 or len(env.reward_keys) != 1:
            raise SettingError(
                "an environment must have one action and one reward, and this one has "
                f"{env.action_keys} and {env.reward_keys}"
            )
        self.env, self.observation_space = env, env.observation_spec
        self.action_space = env.full_action_spec[env.action_key]
        base = getattr(env, "base_env", env)
        self.name = getattr(base, "env_name", None) or type(base).__name__

    def reset(self, seed: int) -> Any:
        self.env.set_seed(seed)
        self._current = self.env.reset()
        return self._current

    def step(self, action: torch.Tensor) -> tuple[Any, Any, Any, Any]:
        step = self.env.step(self._current.set(self.env.action_key, action))
        self._current, after = self.env.step_mdp(step), step["next"]
        terminated = bool(after["terminated"])
        return after, after[self.env.reward_key], terminated, bool(after["done"]) and not terminated

    def render(self) -> np.ndarray | None:
        inner = getattr(self.env, "_env", None)
        return _Gymnasium(inner).render() if _is_gymnasium(inner) else None


def open_env(source: str | Callable[[], Any]) -> _Gymnasium | _TorchRL:
    with Streams().in_use():
        env = _make_by_id(source) if isinstance(source, str) else source()
    if _is_gymnasium(env, "vector.VectorEnv") or (isinstance(env, EnvBase) and env.batch_size):
        raise SettingError(
            f"the task returned a batch of environments ({type(env).__name__}). Return a single "
            "one, and set num_envs"
        )
    if not (isinstance(env, EnvBase) or _is_gymnasium(env)):
        raise SettingError(
            f"the task must return a Gymnasium or TorchRL environment; got {type(env).__name__}"
        )
    return _TorchRL(env) if isinstance(env, EnvBase) else _Gymnasium(env)


class GymSimulator(Simulator):
    """With `pixels` it observes what `render()` shows, in place of the environment's own."""

    is_repeatable = False

    def __init__(self, task: str | Callable[[], Any], settings: GymSettings, pixels: bool) -> None:
        self._env, self._settings, self._pixels = open_env(task), settings, pixels
        self._streams = Streams()
        self.action_repeat = settings.action_repeat
        fps = getattr(self._env.env, "metadata", {}).get("render_fps") or 30
        self.steps_per_second = fps / self.action_repeat
        self._limit = settings.episode_env_steps or self._env.limit or LONGEST_EPISODE
        if self._env.limit and self._limit > self._env.limit:
            self._env.env.set_wrapper_attr("_max_episode_steps", self._limit)
        actions = read_actions(self._env.action_space, settings.action_limit or 1.0)
        if settings.action_limit is None and is_unbounded(self._env.action_space):
            warn("the actions have an infinite bound, which is taken as 1. Set env.action_limit")
        parts = self._rendered_part() if pixels else self._own_parts()
        shrink(parts, settings, pixels=pixels)
        self.spaces = Spaces(parts, actions, settings.frame_stack)

    def reset(self, seed: int) -> None:
        self._streams.seed(seed)
        with self._streams.in_use():
            self._observation, self._env_steps = self._env.reset(seed), 0

    def step(self, action: np.ndarray) -> Outcome:
        reward = 0.0
        with self._streams.in_use():
            for _ in range(self.action_repeat):
                # Converted each time, since an environment may change its action in place.
                converted = self.spaces.actions.convert(torch.tensor(action))
                self._observation, earned, terminated, truncated = self._env.step(converted)
                reward += _one_number(earned)
                self._env_steps += 1
                is_cut = self._env_steps >= self._limit and not (terminated or truncated)
                if terminated or truncated or is_cut:
                    break
        if is_cut and self._settings.episode_env_steps is None:
            warn(f"an episode was cut at {self._limit:,} steps. Set env.episode_env_steps")
        return Outcome(reward, bool(terminated), bool(truncated or is_cut) and not terminated)

    def observe(self) -> dict[str, torch.Tensor]:
        observation = self._render() if self._pixels else self._observation
        frames = {}
        for name, part in self.spaces.parts.items():
            frames[name] = frame = part.convert(part.pick(observation).detach().cpu())
            if list(frame.shape) != part.frame_shape:
                raise SettingError(f"{part.name!r} has more dimensions than its space says")
            if not (part.image or frame.isfinite().all()):
                raise SettingError(f"the environment's {part.name!r} is not finite: {frame}")
        return frames

    def factors(self) -> dict[str, np.ndarray]:
        info, own = self._env.info or {}, self._observation
        found = {"state": own} if self._pixels and getattr(own, "ndim", 0) == 1 else {}
        found |= {name: info[name] for name in ("state", "distractor") if name in info}
        # Environments also use these names for other things, such as a dict or a label.
        arrays = {name: np.array(x).ravel() for name, x in found.items() if _is_numbers(x)}
        return {name: x for name, x in arrays.items() if np.isfinite(x).all()}

    def picture(self) -> np.ndarray | None:
        if (picture := self._render()) is not None:
            return np.array(picture)
        images = [frame for frame in self.observe().values() if frame.ndim == 3]
        if not images:
            return None
        colours = images[0][-3:] if len(images[0]) % 3 == 0 else images[0].amax(0).expand(3, -1, -1)
        return colours.permute(1, 2, 0).numpy()

    def close(self) -> None:
        self._env.env.close()

    def _render(self) -> np.ndarray | None:
        with Streams().in_use():  # A video must not change the episode.
            return self._env.render()

    def _rendered_part(self) -> dict[str, Part]:
        self.reset(0)
        if (picture := self._render()) is None:
            raise SettingError(
                f"obs=pixels needs render() in the mode rgb_array, which {self._env.name} lacks. "
                "If it observes images itself, leave obs out"
            )
        return {WHOLE: Part(shape=[*np.shape(picture)], image=True, channels_last=True)}

    def _own_parts(self) -> dict[str, Part]:
        space, settings = self._env.observation_space, self._settings
        parts = read_parts(leaves(space), settings.observation_keys, settings.channels)
        if isinstance(space, Composite) and len(parts) == 1:  # TorchRL names even a single part.
            return {WHOLE: next(iter(parts.values()))}
        return parts


def _as_gymnasium(values: Any, method: str, names: tuple[str, ...]) -> Any:
    if not (isinstance(values, tuple | list) and len(values) == len(names)):
        raise SettingError(f"the environment's {method} must return ({', '.join(names)})")
    return values


def _make_by_id(task: str) -> Any:
    require("gym", "gymnasium")
    import gymnasium

    place, _, name = task.removeprefix(PREFIX).rpartition(":")
    if place:
        import_place(place)  # It registers the environment.
    try:
        return gymnasium.make(name)
    except gymnasium.error.Error as error:
        raise SettingError(f"cannot make {task}: {error}") from None


def _is_gymnasium(env: Any, kind: str = "Env") -> bool:
    module, _, name = f"gymnasium.{kind}".rpartition(".")
    return module in sys.modules and isinstance(env, getattr(sys.modules[module], name))


def _is_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(item, Real) for item in value)
    return isinstance(value, Real) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")


def _one_number(reward: Any) -> float:
    value = as_tensor(reward)
    if value.numel() != 1 or not math.isfinite(value.item()):
        raise SettingError(f"the environment's reward must be one finite number; got {reward}")
    return float(value)


def shrink(parts: dict[str, Part], settings: GymSettings, *, pixels: bool) -> None:
    longest = settings.image_size or (RENDER_SIZE if pixels else None)
    for part in parts.values():
        sides = part.frame_shape[1:]
        if part.image and longest is not None and max(sides) > longest:
            part.size = [max(1, round(side * longest / max(sides))) for side in sides]
