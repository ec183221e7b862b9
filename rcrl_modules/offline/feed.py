"""Streams a source's episodes through a replay, which may be much smaller than the data."""

from collections.abc import Iterator
from itertools import chain, count, islice

import torch
from tensordict import TensorDict, TensorDictBase

from rcrl_modules.data.segments import segment_ids
from rcrl_modules.data.threshold import choose_threshold
from rcrl_modules.envs.spaces import Observation, join_parts
from rcrl_modules.offline.sources import Source

THRESHOLD_STEPS = 5000


def threshold_of(source: Source, largest_reward: float | None, generator: torch.Generator) -> float:
    order = torch.randperm(len(source.lengths), generator=generator).tolist()
    rewards = chain.from_iterable(source.episode(number).rewards.tolist() for number in order)
    return choose_threshold([*islice(rewards, THRESHOLD_STEPS)], largest_reward)


def steps_of(
    source: Source, threshold: float, segment_length: int | None, generator: torch.Generator
) -> Iterator[TensorDictBase]:
    """Each step once, with the episodes in random order, as `FrameReplay.add` takes them."""
    stack, firsts = source.spaces.frame_stack, count(step=max(source.lengths))
    for number in torch.randperm(len(source.lengths), generator=generator).tolist():
        frames, actions, rewards, terminal = source.episode(number)
        if segment_length is None:
            ids = segment_ids(rewards, terminal, threshold=threshold)
        else:
            ids = segment_ids(torch.ones_like(rewards), terminal, threshold=segment_length - 1)
        ids, last = ids + next(firsts), torch.arange(len(ids)) == len(ids) - 1
        for t in range(len(actions)):
            after = {"observation": _stack_at(frames, t + 1, stack), "reward": rewards[t]}
            after |= {"terminated": terminal[t], "life_lost": terminal[t], "done": last[t]}
            own = {"observation": _stack_at(frames, t, stack), "action": actions[t]}
            yield TensorDict(own | {"segment_id": ids[t], "next": after})


def _stack_at(frames: dict[str, torch.Tensor], t: int, stack: int) -> Observation:
    return join_parts({name: part[t : t + stack].flatten(0, 1) for name, part in frames.items()})
