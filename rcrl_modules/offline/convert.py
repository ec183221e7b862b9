"""An episode's observations and actions, from the form that they are stored in to an agent's."""

from dataclasses import replace

import torch
from torch import Tensor

from rcrl_modules.checks import SettingError, check_finite
from rcrl_modules.envs.spaces import Actions, Part

CHUNK = 32  # Frames that are converted at once, since resizing takes floats.


def agent_frames(part: Part, values: Tensor) -> Tensor:
    """Images may be as the task gives them, or as TorchRL's ToTensorImage leaves them."""
    if part.image and values.ndim == 4 and [*values.shape[1:]] != part.shape:
        moved = values.movedim(1, -1) if part.channels_last else values.movedim(-1, 1)
        values = moved if [*moved.shape[1:]] == part.shape else values
    if part.image and values.is_floating_point() and values.max() <= 1:
        part = replace(part, scale=255.0)
    frames = torch.cat([part.convert(chunk) for chunk in values.split(CHUNK)])
    if not part.image:
        check_finite(part.name, frames)
    return frames


def agent_actions(space: Actions, actions: Tensor) -> Tensor:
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
