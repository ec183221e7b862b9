"""Rainbow's loss: double-Q, n-step C51 with importance weights, on features."""

from copy import deepcopy
from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from tensordict.nn import dispatch
from torch import Tensor
from torchrl.objectives import LossModule

from rcrl_modules.checks import check_choice, read, read_per_row
from rcrl_modules.models.rainbow import DuelingHead


def project(probabilities: Tensor, reward: Tensor, discount: Tensor, support: Tensor) -> Tensor:
    """The distribution of reward + discount * Z on evenly spaced atoms (Bellemare et al., 2017).

    [B, atoms], [B], [B], [atoms] -> [B, atoms]. Each shifted atom gives to each fixed atom by
    their nearness, so a target exactly on an atom is no special case.
    """
    shifted = (reward[:, None] + discount[:, None] * support).clamp(support[0], support[-1])
    spacing = (support[-1] - support[0]) / (len(support) - 1)
    nearness = (spacing - (shifted[:, :, None] - support).abs()).relu()
    return (probabilities[:, :, None] * nearness).sum(1) / spacing


class RainbowLoss(LossModule):
    """Writes "loss_rainbow", and each row's cross-entropy into the batch as "td_error".

    Unlike TorchRL's `DistributionalDQNLoss` it stays on the device, and it reduces importance
    weights as the reference does: mean(w / max(w) * loss). The caller redraws the noise of
    `head` and `target_head`, and copies one to the other.
    """

    @dataclass
    class _AcceptedKeys:
        """The keys that `set_keys` can rename.

        Attributes:
            features: the online encoder's output, at the root and under "next".
            target_features: the target encoder's output, under "next".
            action: integer [B].
            reward: under "next", discounted over the window.
            terminated: under "next".
            steps_to_next_obs: the window's length, [B] or [B, 1].
            priority_weight: optional importance weights.
            priority: where the cross-entropy goes.
        """

        features: NestedKey = "features"
        target_features: NestedKey = "target_features"
        action: NestedKey = "action"
        reward: NestedKey = "reward"
        terminated: NestedKey = "terminated"
        steps_to_next_obs: NestedKey = "steps_to_next_obs"
        priority_weight: NestedKey = "priority_weight"
        priority: NestedKey = "td_error"

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys

    def __init__(self, head: DuelingHead, discount: float, *, reduction: str = "mean") -> None:
        super().__init__()
        check_choice("reduction", reduction, ("mean", "sum", "none"))
        self.head = head
        self.target_head = deepcopy(head).requires_grad_(False)
        self.discount = discount
        self.reduction = reduction
        self.out_keys = ["loss_rainbow"]

    @property
    def in_keys(self) -> list[NestedKey]:
        keys = self.tensor_keys
        after = (keys.features, keys.target_features, keys.reward, keys.terminated)
        return [keys.features, keys.action, keys.steps_to_next_obs, *map(_next, after)]

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        logits = self.head(read(tensordict, keys.features, "the encoder's output"))
        taken = _of_action(logits, read_per_row(tensordict, keys.action, "an action index"))
        loss = -(self._target(tensordict) * taken.log_softmax(-1)).sum(-1)
        tensordict.set(keys.priority, loss.detach())
        if (weight := tensordict.get(keys.priority_weight, None)) is not None:
            loss = loss * weight.view_as(loss) / weight.max()
        loss = self._reduce_loss(loss, tensordict=tensordict)
        return TensorDict({"loss_rainbow": loss}, batch_size=loss.shape)

    @torch.no_grad()
    def _target(self, batch: TensorDictBase) -> Tensor:
        keys = self.tensor_keys
        action = self.head.best_action(read(batch, _next(keys.features), "the encoder's output"))
        features = read(batch, _next(keys.target_features), "the target encoder's output")
        probabilities = _of_action(self.target_head(features), action).softmax(-1)
        steps = read_per_row(batch, keys.steps_to_next_obs, "the length of the n-step window")
        terminated = read_per_row(batch, _next(keys.terminated), "a flag")
        reward = read_per_row(batch, _next(keys.reward), "the window's discounted reward")
        discount = self.discount**steps * ~terminated
        return project(probabilities, reward, discount, self.head.support)


def _next(key: NestedKey) -> NestedKey:
    return unravel_key(("next", key))


def _of_action(logits: Tensor, action: Tensor) -> Tensor:
    return logits.gather(1, action[:, None, None].expand(-1, 1, logits.shape[2]))[:, 0]
