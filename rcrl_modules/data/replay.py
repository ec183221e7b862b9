"""The recipes' replay: a stock TorchRL buffer of small rows that point into a ring of frames."""

from collections.abc import Callable
from typing import Any

import psutil
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer, TensorSpec
from torchrl.data.replay_buffers import Sampler

from rcrl_modules.checks import SettingError
from rcrl_modules.data.controls import shuffle_positives
from rcrl_modules.data.frames import FrameRing
from rcrl_modules.data.n_step import Step, pop_complete_windows
from rcrl_modules.data.pairs import SegmentPairs
from rcrl_modules.data.segment_index import SegmentIndex

# An episode's first stack is stored whole. This room suits episodes of 100 agent steps or more;
# with shorter ones the ring grows.
SPARE_FRAMES = 0.05
ROW_BYTES = 250  # An upper bound on a row, its priority and its share of the segment index.


class FrameReplay:
    """Stores one environment's steps, in order, and samples n-step transitions.

    A batch has "observation", "action", "segment_id", "steps_to_next_obs", and under "next",
    "observation", "reward" (discounted over the window), "terminated" and "done". A lost life
    ends the return like a terminal state; a time limit only shortens the window.
    """

    def __init__(
        self,
        capacity: int,
        observation_spec: TensorSpec,
        *,
        frame_stack: int,
        n_step: int,
        discount: float,
        device: torch.device,
        pairs: SegmentPairs | None = None,
        shuffle_labels: bool = False,
        sampler: Callable[[], Sampler] | None = None,
    ) -> None:
        frame = observation_spec.zero().chunk(frame_stack)[0]
        slots = int(capacity * (1 + SPARE_FRAMES)) + n_step + 2 * frame_stack
        self.nbytes = slots * frame.nbytes + capacity * ROW_BYTES
        _check_memory(self.nbytes, capacity, device)
        self.capacity, self.device, self.pairs = capacity, device, pairs
        self.buffer = TensorDictReplayBuffer(
            storage=LazyTensorStorage(capacity, device=device), sampler=sampler, sample_unit=pairs
        )
        self._frames = FrameRing(slots, frame, frame_stack, device)
        self._frame_stack, self._n_step, self._discount = frame_stack, n_step, discount
        self._shuffle_labels = shuffle_labels
        self._pending: list[Step] = []
        self._episode_open = False
        self._oldest_frame = 0  # No row reads an earlier one.

    def __len__(self) -> int:
        return len(self.buffer)

    def add(self, step: TensorDictBase) -> None:
        """Takes the output of `env.step`."""
        after = step["next"]
        if not self._episode_open:
            for frame in step["observation"].chunk(self._frame_stack):
                self._store(frame)
        self._pending.append(
            Step(
                frame=self._frames.count - 1,
                action=step["action"].tolist(),
                reward=after["reward"].item(),
                segment_id=step["segment_id"].item(),
            )
        )
        self._store(after["observation"].chunk(self._frame_stack)[-1])
        self._episode_open = not after["done"].item()
        terminal = after["terminated"].item() or after["life_lost"].item()
        ended = terminal or not self._episode_open
        windows = pop_complete_windows(
            self._pending, n=self._n_step, discount=self._discount, ended=ended
        )
        if windows:
            windows = windows[-self.capacity :]
            columns = {
                "frame": [window.first.frame for window in windows],
                "action": [window.first.action for window in windows],
                "segment_id": [window.first.segment_id for window in windows],
                "reward": [window.discounted_reward for window in windows],
                "steps": [window.steps for window in windows],
                "terminated": [terminal] * len(windows),
            }
            self._extend({key: torch.tensor(column) for key, column in columns.items()})

    def sample(self, batch_size: int) -> TensorDictBase:
        in_batch = self.pairs is not None and self.pairs.in_batch
        rows = self.buffer.sample(batch_size // 2 if in_batch else batch_size)
        if self._shuffle_labels and self.pairs is not None:
            rows = shuffle_positives(rows, self.pairs.generator)
        terminated = rows["terminated"][:, None]
        batch = self._state_actions(rows) | {
            "index": rows["index"],
            "steps_to_next_obs": rows["steps"][:, None],
            "next": {
                "observation": self._frames.stacks(rows["frame"] + rows["steps"]),
                "reward": rows["reward"][:, None],
                "terminated": terminated,
                "done": terminated,
            },
        }
        if "priority_weight" in rows:
            batch["priority_weight"] = rows["priority_weight"]
        for partner in ("positive", "negative"):
            if partner in rows:
                batch[partner] = self._state_actions(rows[partner])
        return TensorDict(batch, batch_size=rows.shape)

    def sample_probe(self, size: int, generator: torch.Generator) -> TensorDictBase:
        """Uniform anchors and their positives, for measurement: it disturbs no other draw."""
        stored = self.buffer.storage[:]
        segments = SegmentIndex(stored["segment_id"], len(self))
        anchors = torch.randint(len(self), (size,), generator=generator).to(self.device)
        positives = segments.draw(anchors, generator)
        batch = self._state_actions(stored[anchors]) | {
            "positive": self._state_actions(stored[positives]),
            "segment_length": segments.lengths(anchors),
            "is_self_pair": anchors == positives,
        }
        return TensorDict(batch, batch_size=size)

    def state_dict(self) -> dict[str, Any]:
        return {
            "rows": self.buffer.storage[:].clone().to_dict() if len(self) else {},
            "writer": self.buffer.writer.state_dict(),
            "sampler": self.buffer.sampler.state_dict(),
            "frames": self._frames.state_dict(),
            "pairs": None if self.pairs is None else self.pairs.generator.get_state(),
            "pending": [tuple(step) for step in self._pending],
            "episode_open": self._episode_open,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Loads into a replay that is still empty."""
        if state["rows"]:
            self._extend(state["rows"])
        self.buffer.writer.load_state_dict(state["writer"])
        self.buffer.sampler.load_state_dict(state["sampler"])
        self._frames.load_state_dict(state["frames"])
        if self.pairs is not None:
            self.pairs.generator.set_state(state["pairs"])
        self._pending = [Step(*step) for step in state["pending"]]
        self._episode_open = state["episode_open"]

    def _extend(self, columns: dict[str, Tensor]) -> None:
        self.buffer.extend(TensorDict(columns, batch_size=len(columns["frame"])).to(self.device))

    def _state_actions(self, rows: TensorDictBase) -> dict[str, Any]:
        return {
            "observation": self._frames.stacks(rows["frame"]),
            "action": rows["action"],
            "segment_id": rows["segment_id"],
        }

    def _store(self, frame: Tensor) -> None:
        if self._ring_is_full() and len(self):
            self._oldest_frame = int(self.buffer.storage[:]["frame"].min()) + 1 - self._frame_stack
        if self._ring_is_full():
            self._frames.grow(self._frames.slots * 5 // 4 + 1)
        self._frames.append(frame)

    def _ring_is_full(self) -> bool:
        return self._frames.count - self._oldest_frame >= self._frames.slots


def _check_memory(nbytes: int, capacity: int, device: torch.device) -> None:
    on_gpu = device.type == "cuda"
    free = torch.cuda.mem_get_info(device)[0] if on_gpu else psutil.virtual_memory().available
    if nbytes > free:
        raise SettingError(
            f"a replay of {capacity:,} rows needs {nbytes / 1e9:.1f} GB of memory, and "
            f"{free / 1e9:.1f} GB is free on {device}. Lower replay.capacity"
        )
