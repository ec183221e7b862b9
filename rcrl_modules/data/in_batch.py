"""What a sampler would say of the positives that join its batch as rows."""

from functools import partial
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from torch import Tensor
from torchrl.data import PrioritizedSampler, ReplayBuffer, SliceSampler, TensorStorage
from torchrl.data.replay_buffers import Sampler, StalenessAwareSampler

from rcrl_modules.data.buffer_internals import stock_mass, unflatten_index, version_key
from rcrl_modules.data.priorities import ProportionalSampler
from rcrl_modules.data.segment_index import SegmentIndex


def doubled_info(
    info: dict[Any, Any],
    anchors: Tensor,
    positives: Tensor,
    segments: SegmentIndex,
    storage: TensorStorage,
    buffer: ReplayBuffer | None,
) -> dict[Any, Any]:
    """The sampler's per-anchor entries, each followed by the positives' own values."""
    # A prioritized buffer with sync=False keeps the sampler that it draws from apart.
    sampler = getattr(buffer, "prioritized_sampler", None) or getattr(buffer, "sampler", None)
    doubled, stored = {}, None
    for key, value in info.items():
        if key == "priority_weight":
            value = torch.as_tensor(value).reshape(anchors.shape)  # A batch of one has a scalar.
            own = value * _relative_weight(sampler, anchors, segments).to(value)
        elif (value := torch.as_tensor(value)).ndim == 0:
            doubled[key] = value
            continue
        else:
            if stored is None:
                stored = storage.get(unflatten_index(positives, storage))
            own = _own_value(unravel_key(key), value, stored, sampler)
        doubled[key] = torch.cat([value, own.to(value).reshape(value.shape)])
    return doubled


def _relative_weight(sampler: Sampler | None, anchors: Tensor, segments: SegmentIndex) -> Tensor:
    """A positive's importance weight over its anchor's.

    The anchor's own weight already undoes the bias of the pair, and serves where a row's chance
    is not its priority's share. Weighing by the segment's mean undoes it with less variance.
    """
    if isinstance(sampler, ProportionalSampler):
        mass = sampler.mass
    elif isinstance(sampler, PrioritizedSampler) and not isinstance(sampler, SliceSampler):
        mass = partial(stock_mass, sampler)
    else:
        return torch.ones_like(anchors)
    return (segments.mean(mass, anchors) / mass(anchors)).pow(-sampler.beta)


def _own_value(
    key: NestedKey, of_anchors: Tensor, stored: TensorDictBase, sampler: Sampler | None
) -> Tensor:
    if isinstance(sampler, SliceSampler):
        name = key if isinstance(key, str) else key[-1]
        if key == ("collector", "mask"):
            return of_anchors  # The partner of padding is padding.
        if name == "terminated":
            return stored.get(key, torch.zeros_like(of_anchors))
        edges = (sampler.truncated_key, sampler.init_key, sampler.slice_end_key)
        if name == "done" or key in [unravel_key(edge) for edge in edges if edge]:
            # A positive is a slice of one step, so that no return or memory runs into the next.
            return torch.ones_like(of_anchors)
    if isinstance(sampler, StalenessAwareSampler) and key == "staleness":
        return sampler.consumer_version - stored[version_key(sampler)].float()
    raise ValueError(
        f"in_batch pairs cannot tell the positives' {key!r}, which the sampler gives for each "
        "anchor. Use SegmentPairs(in_batch=False)"
    )
