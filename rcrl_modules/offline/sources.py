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
from rcrl_modules.envs.read_spaces import leaves, read_actions, read_part
from rcrl_modules.envs.spaces import WHOLE, Actions, Part, Spaces, as_tensor
from rcrl_modules.extras import require
from rcrl_modules.policy import read_policy_file
from rcrl_modules.storage import load_tensors


class Episode(NamedTuple):
    frames: dict[str, Tensor]  # By part: the first step's whole stack, and one after each step.
    actions: Tensor
    rewards: Tensor
    terminal: Tensor


class Source(ABC):
    """`spaces` are the data's own until the caller sets a task's."""

    name: str
    spaces: Spaces
    lengths: Sequence[int]
    blank_history = False
    origin: dict[str, Any] | None = None  # The settings of the run that collected it.
    threshold: float | None = None  # Of that run's segments.

    @abstractmethod
    def episode(self, number: int) -> Episode: ...

    def _converted(self, raw: dict[str, Tensor], actions: Tensor, *outcomes: Tensor) -> Episode:
        """From T + 1 observations and T actions, as the environment has them."""
        frames = {}
        for name, part in self.spaces.parts.items():
            found = part.convert(raw[name])
            history = found[:1] * (not self.blank_history)
            frames[name] = torch.cat([*[history] * (self.spaces.frame_stack - 1), found])
        rewards, terminal = (x.reshape(len(actions)) for x in outcomes)
        check_finite("reward", rewards)
        return Episode(
            frames, _for_agent(self.spaces.actions, actions), rewards.float(), terminal.bool()
        )


class Steps(Source):
    """A TensorDict [..., T] in TorchRL's layout, in memory or mapped."""

    name = "TensorDict"

    def __init__(self, data: TensorDictBase, pixels: bool) -> None:
        for key in ("action", ("next", "reward"), ("next", "done")):
            if data.ndim == 0 or key not in data.keys(include_nested=True):
                raise SettingError(
                    f"the data must be steps [..., T] with {key!r}, as a rollout has"
                )
        self._data = data.reshape(-1)
        ends = data["next", "done"].reshape(data.shape).bool().clone()
        ends[..., -1] = True
        if (ids := data.get(("collector", "traj_ids"), None)) is not None:
            ends[..., :-1] |= ids[..., :-1] != ids[..., 1:]
        self._spans = [*pairwise([0, *(ends.flatten().nonzero()[:, 0] + 1).tolist()])]
        self.lengths = [stop - start for start, stop in self._spans]
        own = (
            "pixels"
            if pixels or ("pixels" in data and "observation" not in data)
            else "observation"
        )
        if (first := self._data[0].get(own, None)) is None:
            first = TensorDict()  # Only a task can say which keys are the observation.
        found = first.items(True, True) if isinstance(first, TensorDictBase) else [((), first)]
        parts = [_part_like([key] if isinstance(key, str) else [*key], x) for key, x in found]
        named = {part.name if part.key else WHOLE: part for part in parts}
        self.spaces = Spaces(named, _actions_like(self._data["action"]))

    def episode(self, number: int) -> Episode:
        rows, raw = self._data[slice(*self._spans[number])].cpu(), {}
        for name, part in self.spaces.parts.items():
            place = _place_of(part, rows)
            now, later = rows[place], rows["next"][place]
            if not torch.equal(now[1:], later[:-1]):
                raise SettingError(
                    "the data's steps are not in time order: a step's 'next' is not the following "
                    "step. Time must be the last dimension, and each episode must end in 'done'"
                )
            raw[name] = torch.cat([now, later[-1:]])
        ended = rows["next"].get("terminated", rows["next", "done"])
        return self._converted(raw, rows["action"], rows["next", "reward"], ended)


class Minari(Source):
    def __init__(self, dataset: Any) -> None:
        self._dataset, self.name = dataset, dataset.id
        numbers = dataset.episode_indices
        self.lengths = [
            int(m["total_steps"]) for m in dataset.storage.get_episode_metadata(numbers)
        ]
        parts = [read_part(*leaf, None) for leaf in leaves(dataset.observation_space)]
        named = {part.name if part.key else WHOLE: part for part in parts}
        self.spaces = Spaces(named, read_actions(dataset.action_space, 1.0))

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


def open_data(data: Any, *, pixels: bool) -> Source:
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


def _part_like(key: list[str], example: Tensor) -> Part:
    if example.dtype == torch.uint8:
        return read_part(key, specs.Bounded(0, 255, example.shape, dtype=torch.uint8), None)
    return Part(key=key, shape=[*example.shape])


def _actions_like(actions: Tensor) -> Actions:
    if actions.is_floating_point():
        return Actions(count=actions[0].numel(), discrete=False)
    if actions[0].numel() > 1:
        return Actions(count=actions.shape[1], discrete=True, one_hot=True)
    return Actions(count=int(actions.max()) + 1, discrete=True)


def _for_agent(space: Actions, actions: Tensor) -> Tensor:
    """The inverse of `Actions.convert`."""
    actions = actions.reshape(len(actions), -1)
    if space.discrete:
        if (is_one_hot := actions.shape[1] > 1) and not (actions.long().abs().sum(1) == 1).all():
            raise SettingError("the data's actions are several whole numbers, and not one-hot")
        found = actions.byte().argmax(1) if is_one_hot else actions[:, 0].long() - space.first
        fits = (
            actions.shape[1] in (1, space.count)
            and 0 <= int(found.min()) <= int(found.max()) < space.count
        )
    else:
        found, fits = actions.double(), actions.shape[1] == space.count
        if fits and space.low is not None:
            low, high = found.new_tensor([space.low, space.high])
            found = 2 * (found - low) / (high - low).clamp_min(1e-30) - 1
        fits = fits and bool(found.abs().max() <= 1.001)
        found = found.float()
    if not fits:
        raise SettingError(
            f"the data's actions, {actions.shape[1]} wide and from {actions.min():g} to "
            f"{actions.max():g}, do not fit. Give the task that they are from; without one, "
            "continuous actions must lie in [-1, 1]"
        )
    return found
