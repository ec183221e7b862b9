"""Chooses the segment threshold from the warm-up's rewards, and cuts the warm-up by it."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from rcrl_modules.data.replay import FrameReplay

SPARSE_SHARE = 0.3  # Of steps with a reward.
STEPS_PER_SEGMENT = 4.5  # Not whole, or rounding would decide where equal rewards are cut.


def choose_threshold(rewards: Sequence[float], largest_reward: float | None) -> float:
    """0 for sparse rewards, so that each one closes a segment. Otherwise a few steps' worth.

    Args:
        largest_reward: the most that a step can earn, if known. A poor policy's small rewards
            are a dense task's, and a good policy must still get segments of two steps.
    """
    sizes = np.abs(rewards)
    paid = sizes[sizes > 0]
    if not len(paid):
        return 0.0
    if len(paid) <= SPARSE_SHARE * len(sizes) and np.median(paid) >= (largest_reward or 0) / 8:
        return 0.0
    return largest_reward or float(f"{STEPS_PER_SEGMENT * sizes.mean():.3g}")


def cut_segments(replay: FrameReplay, threshold: float) -> dict[int, float]:
    """Cuts steps whose ids have changed only at boundaries, as `SegmentCounter` would have.

    Returns the summed |reward| of the segment that is open under each old id. It keeps that id.
    """
    ids, totals = {}, dict[int, float]()
    unused = count()  # The counter's own ids are random 62-bit numbers.
    for env, steps in enumerate(replay.history()):
        open_frames: dict[int, list[int]] = {}
        for frame, _, reward, old in steps:
            ids[env, frame] = old
            open_frames.setdefault(old, []).append(frame)
            totals[old] = totals.get(old, 0.0) + abs(reward)
            if totals[old] > threshold:
                ids |= dict.fromkeys([(env, f) for f in open_frames.pop(old)], next(unused))
                totals[old] = 0.0
    replay.relabel(ids)
    return totals
