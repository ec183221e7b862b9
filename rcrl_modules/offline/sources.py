"""Stored data as episodes in the agent's form, each read only when it is asked for."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl import data as specs

from rcrl_modules.checks import SettingError, check_finite
from rcrl_modules.compat import upgrade_checkpoint
from rcrl_modules.data.replay import time_order
from rcrl_modules.envs.gym import GymSettings, shrink
from rcrl_modules.envs.read_spaces import Leaf, leaves, read_actions, read_parts
from rcrl_modules.envs.spaces import Actions, Part, Spaces, as_tensor
from rcrl_modules.extras import require
from rcrl_modules.offline.convert import agent_actions, agent_frames
from rcrl_modules.policy import read_policy_file
from rcrl_modules.storage import load_tensors


class Episode(NamedTuple):
    frames: dict[str, Tensor]  # By part: the first step's whole stack, and one after each step.
    actions: Tensor
    rewards: Tensor
    terminal: Tensor


class Source(ABC):
    name: str
    spaces: Spaces
    lengths: Sequence[int]
    origin: dict[str, Any] | None = None  # The settings of the run that collected it.
    threshold: float | None = None  # Of that run's segments.

    @abstractmethod
    def episode(self, number: int) -> Episode: ...


class Recorded(Source):
    """Steps as an environment gave them. The caller sets `spaces`: a task's, or the data's own."""

    observed: list[Leaf]
    blank_history = False
    reward_limit: float | None = None

    @abstractmethod
    def own_actions(self, limit: float) -> Actions:
        """`limit` stands in for an infinite bound."""

    def own_spaces(self, env: GymSettings, *, pixels: bool) -> Spaces:
        if not self.observed:
            raise SettingError("the data has no 'observation' or 'pixels'. Give its task")
        parts = read_parts(self.observed, env.observation_keys, env.channels)
        shrink(parts, env, pixels=pixels)
        spaces = Spaces(parts, self.own_actions(env.action_limit or 1.0), env.frame_stack)
        if pixels and not spaces.has_images:
            raise SettingError(f"obs=pixels needs images, and the data has none: {spaces}")
        return spaces

    def _converted(self, raw: dict[str, Tensor], actions: Tensor, *outcomes: Tensor) -> Episode:
        """From T + 1 observations and T actions, as the environment has them."""
        frames = {}
        for name, part in self.spaces.parts.items():
            found = agent_frames(part, raw[name])
            history = found[:1] * (not self.blank_history)
            frames[name] = torch.cat([*[history] * (self.spaces.frame_stack - 1), found])
        rewards, terminal = (x.reshape(len(actions)) for x in outcomes)
        check_finite("reward", rewards)
        if self.reward_limit:
            rewards = rewards.clamp(-self.reward_limit, self.reward_limit)
        return Episode(
            frames, agent_actions(self.spaces.actions, actions), rewards.float(), terminal.bool()
        )


class Steps(Recorded):
    """A TensorDict [..., T] in TorchRL's layout, in memory or mapped."""

    name = "TensorDict"

    def __init__(self, data: TensorDictBase, pixels: bool) -> None:
        for key in ("action", ("next", "reward"), ("next", "done")):
            if data.ndim == 0 or key not in data.keys(include_nested=True):
                raise SettingError(
                    f"the data must be steps [..., T] with {key!r}, as a rollout has"
                )
        if data.shape[-1] == 1 < data.numel() and not data["next", "done"].all():
            raise SettingError(
                f"time must be the data's last dimension, and its batch size is {[*data.shape]}"
            )
        self._data = data.reshape(-1)
        ends = data["next", "done"].reshape(data.shape).bool().clone()
        ends[..., -1] = True
        if (ids := data.get(("collector", "traj_ids"), None)) is not None:
            ends[..., :-1] |= ids[..., :-1] != ids[..., 1:]
        self._spans = [*pairwise([0, *(ends.flatten().nonzero()[:, 0] + 1).tolist()])]
        self.lengths = [stop - start for start, stop in self._spans]
        is_image = "pixels" in data and (pixels or "observation" not in data)
        own = "pixels" if is_image else "observation"
        if (first := self._data[0].get(own, None)) is None:
            first = TensorDict()  # Only a task can say which keys are the observation.
        found = first.items(True, True) if isinstance(first, TensorDictBase) else [((), first)]
        self.observed = [
            ([key] if isinstance(key, str) else [*key], _space_like(x, is_image))
            for key, x in found
        ]

    def own_actions(self, limit: float) -> Actions:
        actions = self._data["action"]
        if actions.is_floating_point():
            return Actions(count=actions[0].numel(), discrete=False)
        if actions[0].numel() > 1:
            return Actions(count=actions.shape[1], discrete=True, one_hot=True)
        return Actions(count=int(actions.max()) + 1, discrete=True)

    def episode(self, number: int) -> Episode:
        rows = self._data[slice(*self._spans[number])].cpu()
        after = rows["next"]
        places = {name: _place_of(part, rows) for name, part in self.spaces.parts.items()}
        raw = {name: torch.cat([rows[key], after[key][-1:]]) for name, key in places.items()}
        done = after["done"].bool()
        ended = after.get("terminated", done & ~after.get("truncated", done & False).bool())
        episode = self._converted(raw, rows["action"], after["reward"], ended)
        # After the conversion, which names a NaN as such.
        if not all(torch.equal(rows[key][1:], after[key][:-1]) for key in places.values()):
            raise SettingError(
                "the data's steps are not in time order: a step's 'next' is not the following "
                "step. Time must be the last dimension, and each episode must end in 'done'"
            )
        return episode


class Minari(Recorded):
    def __init__(self, dataset: Any) -> None:
        self._dataset, self.name = dataset, dataset.id
        numbers = dataset.episode_indices
        self.lengths = [
            int(m["total_steps"]) for m in dataset.storage.get_episode_metadata(numbers)
        ]
        self.observed = [*leaves(dataset.observation_space)]

    def own_actions(self, limit: float) -> Actions:
        return read_actions(self._dataset.action_space, limit)

    def episode(self, number: int) -> Episode:
        found = self._dataset[number]
        raw = {name: part.pick(found.observations) for name, part in self.spaces.parts.items()}
        return self._converted(
            raw, *map(as_tensor, (found.actions, found.rewards, found.terminations))
        )


class StoredReplay(Source):
    """The replay in a run's newest checkpoint, which stays mapped on its disk."""

    def __init__(self, run_dir: Path, config: dict[str, Any]) -> None:
        if not (paths := sorted(run_dir.glob("checkpoints/[0-9]*.pt"))):
            raise SettingError(f"{run_dir} has kept no checkpoint, and so no replay")
        state = upgrade_checkpoint(load_tensors(paths[-1]), config["replay"]["n_step"])
        replay, self.name = state["experiment"]["replay"], config["task"]
        self.spaces = Spaces.from_plain(read_policy_file(run_dir)["spaces"])
        self._rows, self._rings, self._episodes = replay["rows"], replay["frames"], []
        if self._rows:
            order, ends = time_order(self._rows)
            self._episodes = [*order.tensor_split(ends[:-1].nonzero()[:, 0] + 1)]
        self.lengths = [len(rows) for rows in self._episodes]

    def episode(self, number: int) -> Episode:
        rows = {name: column[self._episodes[number]] for name, column in self._rows.items()}
        rewards, goes_on = rows["rewards"], rows["steps"][:-1] > 1
        if rewards.shape[1] > 1 and (goes_on & (rewards[:-1, 1] != rewards[1:, 0])).any():
            raise SettingError("this replay is from format 1, which kept only sums of its rewards")
        first, last = (
            int(rows["frame"][0]) + 1 - self.spaces.frame_stack,
            int(rows["frame"][-1]) + 1,
        )
        slots = torch.arange(first, last + 1) % self._rings["slots"]
        frames = {name: ring[slots, rows["env"][0]] for name, ring in self._rings["frames"].items()}
        return Episode(
            frames, rows["action"], rewards[:, 0], rows["terminated"] & (rows["steps"] == 1)
        )


def open_data(data: Any, *, pixels: bool) -> Recorded:
    """Anything but a run folder."""
    if isinstance(data, str | Path):
        if (Path(data).expanduser() / "meta.json").is_file():
            return Steps(TensorDict.load_memmap(Path(data).expanduser()), pixels)
        if Path(data).expanduser().exists() or not str(data).rpartition("-v")[2].isdigit():
            raise SettingError(
                f"{data} is not a run folder, a TensorDict's memmap folder or a Minari dataset's id"
            )
        require("minari", "minari")
        import minari

        try:
            data = minari.load_dataset(str(data))
        except FileNotFoundError as error:
            raise SettingError(str(error)) from None
    if isinstance(data, TensorDictBase):
        return Steps(data, pixels)
    if not hasattr(data, "episode_indices"):
        raise SettingError(
            f"data must be a TensorDict, a Minari dataset or a folder; got {type(data).__name__}"
        )
    return Minari(data)


def _place_of(part: Part, rows: TensorDictBase) -> Any:
    """TorchRL puts a dict's parts at the root, and an image under "pixels"."""
    key = tuple(map(str, part.key))
    places = (
        [("observation", *key), key] if key else [("pixels",)] * part.image + [("observation",)]
    )
    found = {(k,) if isinstance(k, str) else k for k in rows["next"].keys(True, True)}
    if (place := next((place for place in places if place in found), None)) is None:
        raise SettingError(f"the data has no {part.name!r} under 'next', only {sorted(found)}")
    return place


def _space_like(example: Tensor, is_image: bool) -> specs.TensorSpec:
    if is_image or example.dtype == torch.uint8:
        return specs.Bounded(0, 255, example.shape, dtype=torch.uint8)
    return specs.Unbounded(example.shape)
