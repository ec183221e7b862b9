"""Turns single steps into n-step transitions before they are stored.

A row enters the replay only once its window is complete. So every stored row can be sampled,
and no window ever crosses the write cursor.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Step(NamedTuple):
    frame: int
    action: Any
    reward: float
    segment_id: int


class Window(NamedTuple):
    first: Step
    discounted_reward: float
    steps: int


def pop_complete_windows(
    pending: list[Step], *, n: int, discount: float, ended: bool
) -> Sequence[Window]:
    """Removes and returns the windows that end with the newest pending step.

    That is the oldest one if it spans `n` steps, and all of them if the return has `ended`.
    """
    complete = len(pending) if ended else int(len(pending) == n)
    windows = []
    for _ in range(complete):
        reward = sum(discount**k * step.reward for k, step in enumerate(pending))
        windows.append(Window(pending[0], reward, len(pending)))
        del pending[0]
    return windows
