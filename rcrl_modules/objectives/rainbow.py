"""Rainbow's loss: double-Q, n-step C51 with importance weights, on features."""

from copy import deepcopy

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.objectives import LossModule

from rcrl_modules.checks import read_per_row
from rcrl_modules.models.rainbow import DuelingHead


def project(probabilities: Tensor, reward: Tensor, discount: Tensor, support: Tensor) -> Tensor:
    """The distribution of reward + discount * Z on evenly spaced atoms (Bellemare et al., 2017).

    [B, atoms], [B], [B], [atoms] -> [B, atoms]. Each shifted atom gives to each fixed atom by
    their nearness, so a target exactly on an atom is no special case.
    """
    shifted = (reward[:, None] + discount[:, None] * support).clamp(support[0], support[-1])
    spacing = (support[-1] - support[0]) / (len(support) - 1)
    nearness = (shifted[:, :, None] - support).abs_().neg_().add_(spacing).relu_()
    return nearness.mul_(probabilities[:, :, None]).sum(1) / spacing


class RainbowLoss(LossModule):
    """Writes "loss_rainbow", and each row's cross-entropy into the batch as "td_error".

    Unlike TorchRL's `DistributionalDQNLoss` it stays on the device, and it reduces importance
    weights as the reference does: mean(w / max(w) * loss). The caller redraws the noise of
    `head` and `target_head`, and copies one to the other.

    Args:
        counts_clipping: also writes "clipped_target_share", the targets' mass beyond the atoms.
    """

    def __init__(self, head: DuelingHead, discount: float, counts_clipping: bool = False) -> None:
        super().__init__()
        self.head = head
        self.target_head = deepcopy(head).requires_grad_(False)
        self.discount, self.counts_clipping = discount, counts_clipping
        after = [("next", key) for key in ("features", "target_features", "reward", "terminated")]
        self.in_keys = ["features", "action", "steps_to_next_obs", *after]
        self.out_keys = ["loss_rainbow"]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        support, out = self.head.support, {}
        with self.head.building_once():
            taken = _of_action(self.head(tensordict["features"]), tensordict["action"])
            probabilities, reward, discount = self._future(tensordict)
        loss = -(project(probabilities, reward, discount, support) * taken.log_softmax(-1)).sum(-1)
        tensordict.set("td_error", loss.detach())
        tensordict.set("value_target", reward + discount * (probabilities * support).sum(-1))
        if (weight := tensordict.get("priority_weight", None)) is not None:
            loss = loss * weight.view_as(loss) / weight.max()
        if self.counts_clipping:
            beyond = (reward[:, None] + discount[:, None] * support).abs() > support[-1]
            out["clipped_target_share"] = (probabilities * beyond).sum(-1).mean()
        return TensorDict({"loss_rainbow": loss.mean(), **out})

    @torch.no_grad()
    def _future(self, batch: TensorDictBase) -> tuple[Tensor, Tensor, Tensor]:
        after = batch["next"]
        action = self.head.best_action(after["features"])
        probabilities = _of_action(self.target_head(after["target_features"]), action).softmax(-1)
        steps = read_per_row(batch, "steps_to_next_obs", "the length of the n-step window")
        return (
            probabilities,
            after["reward"][:, 0],
            self.discount**steps * ~after["terminated"][:, 0],
        )


def _of_action(logits: Tensor, action: Tensor) -> Tensor:
    return logits.gather(1, action[:, None, None].expand(-1, 1, logits.shape[2]))[:, 0]
