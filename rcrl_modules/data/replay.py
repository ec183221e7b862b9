"""The trainer's replay: a stock TorchRL buffer of small rows that point into rings of frames."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.data.replay_buffers import Sampler

from rcrl_modules.data.controls import shuffle_positives
from rcrl_modules.data.frames import FrameRings
from rcrl_modules.data.pairs import SegmentPairs
from rcrl_modules.data.segment_index import SegmentIndex
from rcrl_modules.envs.spaces import Spaces, split_parts
from rcrl_modules.machine import check_memory
from rcrl_modules.protocols import Needs

# An episode's first stack is stored whole. This room suits episodes of 100 agent steps or more;
# with shorter ones the rings grow.
SPARE_FRAMES = 0.05
ROW_BYTES = 250  # An upper bound on a row, its priority and its share of the segment index.


class Step(NamedTuple):
    frame: int
    action: Any
    reward: float
    segment_id: int


class FrameReplay:
    """Stores each environment's steps, in order, and samples n-step transitions.

    A batch has "observation", "action", "segment_id", "steps_to_next_obs", and under "next",
    "observation", "reward" (discounted over the n steps), "terminated" and "done". A lost life
    ends the return like a terminal state; a time limit only shortens it. `needs` adds the rest.

    A row holds its next `window` rewards, and enters the buffer once they have all come. So every
    stored row can be sampled, and none reads across the write cursor. An agent may change
    `discount`, and `n_step` up to `window`, at any time.
    """

    def __init__(
        self,
        capacity: int,
        spaces: Spaces,
        *,
        n_step: int,
        discount: float,
        device: torch.device,
        num_envs: int = 1,
        needs: Needs | None = None,
        generator: torch.Generator | None = None,
        shuffle_labels: bool = False,
        sampler: Callable[[], Sampler] | None = None,
    ) -> None:
        self.needs = needs = needs or Needs()
        self.n_step, self.discount, self.window = n_step, discount, max(n_step, needs.future_steps)
        self._stack, self._shuffle_labels = spaces.frame_stack, shuffle_labels
        slots = int(capacity / num_envs * (1 + SPARE_FRAMES)) + self.window + 2 * self._stack
        self.nbytes = slots * num_envs * FrameRings.frame_bytes(spaces) + capacity * ROW_BYTES
        check_memory(self.nbytes, capacity, device)
        self.capacity, self.device, self.pairs = capacity, device, None
        if needs.partners or needs.in_batch:
            negatives = "negative" in needs.partners and not needs.in_batch
            self.pairs = SegmentPairs(negatives, in_batch=needs.in_batch, generator=generator)
        self.buffer = TensorDictReplayBuffer(
            storage=LazyTensorStorage(capacity, device=device),
            sampler=sampler,
            sample_unit=self.pairs,
        )
        self._frames = FrameRings(slots, spaces, num_envs, device)
        self._pending: list[list[Step]] = [[] for _ in range(num_envs)]
        self._episode_open = [False] * num_envs
        self._oldest_frames = [0] * num_envs  # No row reads an earlier one.

    def __len__(self) -> int:
        return len(self.buffer)

    def add(self, step: TensorDictBase, env: int = 0) -> None:
        """Takes the output of that environment's `step`."""
        after, pending = step["next"], self._pending[env]
        if not self._episode_open[env]:
            for age in range(self._stack):
                self._store(step["observation"], age, env)
        reward, id_ = after["reward"].item(), step["segment_id"].item()
        pending.append(Step(self._frames.counts[env] - 1, step["action"].tolist(), reward, id_))
        self._store(after["observation"], -1, env)
        self._episode_open[env] = not after["done"].item()
        terminal = after["terminated"].item() or after["life_lost"].item()
        ended = terminal or not self._episode_open[env]
        self._release(env, len(pending) if ended else int(len(pending) == self.window), terminal)

    def cut_episode(self, env: int) -> None:
        """As a time limit would."""
        self._release(env, len(self._pending[env]), terminal=False)
        self._episode_open[env] = False

    def sample(self, batch_size: int) -> TensorDictBase:
        rows = self.buffer.sample(batch_size // 2 if self.needs.in_batch else batch_size)
        return self._batch(rows, self.needs)

    def read(self, index: Tensor, *, plain: bool = False) -> TensorDictBase:
        """The batch of these very rows. With `plain`, it has nothing that `needs` adds."""
        storage, needs = self.buffer.storage, Needs() if plain else self.needs
        rows = storage[index].unlock_().set("index", index)
        if needs.partners and self.pairs is not None:
            rows.update(self.pairs.expand(index, {}, storage)[1])
        return self._batch(rows, needs)

    def in_order(self) -> tuple[Tensor, Tensor]:
        return time_order(self.buffer.storage[:])

    def flush(self) -> None:
        """Stores the pending steps now, with no more of their future than has come."""
        for env, pending in enumerate(self._pending):
            self._release(env, len(pending), terminal=False)

    def _batch(self, rows: TensorDictBase, needs: Needs) -> TensorDictBase:
        if self._shuffle_labels and self.pairs is not None and needs is self.needs:
            rows = shuffle_positives(rows, self.pairs.generator)
        steps = rows["steps"].clamp_max(self.n_step)
        terminated = (rows["terminated"] & (rows["steps"] == steps))[:, None]
        exponents = torch.arange(self.n_step, dtype=torch.float64, device=self.device)
        reward = rows["rewards"][:, : self.n_step].double() @ self.discount**exponents
        batch = self._state_actions(rows) | {
            "index": rows["index"],
            "steps_to_next_obs": steps[:, None],
            "next": {
                "observation": self._frames.stacks(rows["frame"] + steps, rows["env"]),
                "reward": reward.float()[:, None],
                "terminated": terminated,
                "done": terminated,
            },
        }
        if "priority_weight" in rows:
            batch["priority_weight"] = rows["priority_weight"]
        for name in needs.partners:
            batch[name] = self._state_actions(self._partners(rows, name))
        if needs.future_steps:
            batch["future"] = self._future(rows)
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

    def history(self) -> list[list[Step]]:
        """Each environment's steps in order, stored or pending, without their actions."""
        steps: list[list[Step]] = [[*pending] for pending in self._pending]
        if len(self):
            rows = self.buffer.storage[:]
            columns = rows["env"], rows["frame"], rows["rewards"][:, 0], rows["segment_id"]
            for env, frame, reward, id_ in zip(*(c.tolist() for c in columns), strict=True):
                steps[env].append(Step(frame, None, reward, id_))
        return [sorted(each, key=lambda step: step.frame) for each in steps]

    def relabel(self, ids: dict[tuple[int, int], int]) -> None:
        """Gives every step a new segment id, by its environment and frame."""
        for env, pending in enumerate(self._pending):
            pending[:] = [step._replace(segment_id=ids[env, step.frame]) for step in pending]
        if len(self):
            rows = self.buffer.storage[:].clone()
            steps = zip(rows["env"].tolist(), rows["frame"].tolist(), strict=True)
            rows["segment_id"] = torch.tensor([ids[step] for step in steps])
            self.buffer.storage[: len(self)] = rows

    def state_dict(self) -> dict[str, Any]:
        return {
            "rows": self.buffer.storage[:].clone().to_dict() if len(self) else {},
            "writer": self.buffer.writer.state_dict(),
            "sampler": self.buffer.sampler.state_dict(),
            "frames": self._frames.state_dict(),
            "pairs": None if self.pairs is None else self.pairs.generator.get_state(),
            "pending": [[tuple(step) for step in pending] for pending in self._pending],
            "episode_open": [*self._episode_open],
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
        self._pending = [[Step(*step) for step in pending] for pending in state["pending"]]
        self._episode_open = [*state["episode_open"]]

    def _release(self, env: int, count: int, terminal: bool) -> None:
        """Turns the oldest `count` pending steps into rows."""
        pending, rows, k = self._pending[env], [], self.needs.future_steps
        for first in range(max(0, count - self.capacity), count):
            steps = pending[first:]
            rewards = [step.reward for step in steps] + [0.0] * (self.window - len(steps))
            row = steps[0]._asdict() | {"env": env, "rewards": rewards, "steps": len(steps)}
            if k:
                row["actions"] = [steps[min(j, len(steps) - 1)].action for j in range(k)]
            rows.append(row | {"terminated": terminal})
        del pending[:count]
        if rows:
            keys = (key for key in rows[0] if key != "reward")
            self._extend({key: _column([row[key] for row in rows]) for key in keys})

    def _extend(self, columns: dict[str, Tensor]) -> None:
        self.buffer.extend(TensorDict(columns, batch_size=len(columns["frame"])).to(self.device))

    def _state_actions(self, rows: TensorDictBase) -> dict[str, Any]:
        return {
            "observation": self._frames.stacks(rows["frame"], rows["env"]),
            "action": rows["action"],
            "segment_id": rows["segment_id"],
        }

    def _partners(self, rows: TensorDictBase, name: str) -> TensorDictBase:
        if name in rows:
            return rows[name]
        # With in_batch, each half of the batch holds the other's positives.
        if name == "positive":
            return torch.cat(rows.chunk(2)[::-1])
        assert self.pairs is not None
        anywhere = torch.randint(len(self), rows.shape, generator=self.pairs.generator)
        return self.buffer.storage[anywhere.to(self.device, non_blocking=True)]

    def _future(self, rows: TensorDictBase) -> TensorDictBase:
        k, steps = self.needs.future_steps, rows["steps"][:, None]
        ahead = torch.arange(1, k + 1, device=self.device)
        future = {
            "action": rows["actions"],
            "reward": rows["rewards"][:, :k],
            "terminated": rows["terminated"][:, None] & (ahead >= steps),
            "valid": ahead <= steps,
        }
        if self.needs.future_observations:
            newest = rows["frame"][:, None] + ahead.minimum(steps)
            future["observation"] = self._frames.stacks(newest, rows["env"][:, None])
        return TensorDict(future, batch_size=(len(rows), k))

    def _store(self, stack: Any, age: int, env: int) -> None:
        if self._ring_is_full(env) and len(self):
            rows, count = self.buffer.storage[:], self._frames.counts[env]
            waiting = self._pending[env][0].frame if self._pending[env] else count - 1
            oldest = int(rows["frame"].where(rows["env"] == env, waiting).min())
            self._oldest_frames[env] = oldest + 1 - self._stack
        if self._ring_is_full(env):
            self._frames.grow(self._frames.slots * 5 // 4 + 1)
        parts = split_parts(stack).items()
        self._frames.append({name: part.chunk(self._stack)[age] for name, part in parts}, env)

    def _ring_is_full(self, env: int) -> bool:
        return self._frames.counts[env] - self._oldest_frames[env] >= self._frames.slots


def time_order(rows: Any) -> tuple[Tensor, Tensor]:
    """Stored rows by environment and time, and for each whether its stretch of play ends there."""
    # Frames are numbered with a gap between episodes.
    numbers, order = (rows["env"] * 2**40 + rows["frame"]).sort()
    return order, numbers.roll(-1) != numbers + 1


def _column(values: list[Any]) -> Tensor:
    """`torch.tensor(values)`, in a fifth of the time."""
    array = np.array(values)
    return torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array)
