"""SAC's losses (Haarnoja et al., 2018), on features that were encoded outside them."""

import math
from collections.abc import Callable
from copy import deepcopy

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn
from torchrl.objectives import LossModule

from rcrl_modules.models.sac import Actor, Critics, squashed_sample

TWINS: dict[str, Callable[[Tensor, int], Tensor]] = {"min": torch.amin, "mean": torch.mean}


class FeatureSACLoss(LossModule):
    """Gives the values of TorchRL's `SACLoss`, and writes the critics' target as "value_target".

    The stock loss lets the actor train the encoder, and its functional calls cost more than small
    networks do. Set `train_actor` to False on the updates that skip the actor and the temperature.

    Args:
        actor_keys: what the actor reads of a row, and of "next".
        twins: how the two critics' values become one: "min", as in the stock loss, or "mean".
    """

    train_actor = True

    def __init__(
        self,
        actor: Actor,
        critics: Critics,
        actor_keys: tuple[str, str],
        *,
        discount: float,
        temperature: float,
        reward_scale: float = 1.0,
        twins: str = "min",
    ) -> None:
        super().__init__()
        self.actor, self.critics, self.actor_keys = actor, critics, actor_keys
        self.target_critics = deepcopy(critics).requires_grad_(False)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(temperature)))
        self.discount, self.reward_scale = discount, reward_scale
        self._merge = TWINS[twins]
        after = dict.fromkeys((actor_keys[1], "target_features", "reward", "terminated"))
        own = dict.fromkeys(("features", actor_keys[0], "action", "steps_to_next_obs"))
        self.in_keys = [*own, *(("next", key) for key in after)]
        self.out_keys = ["loss_qvalue", "loss_actor", "loss_alpha", "alpha", "entropy"]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        features, alpha = tensordict["features"], self.log_alpha.detach().exp()
        tensordict.set("value_target", target := self._target(tensordict, alpha))
        errors = self.critics(features, tensordict["action"]) - target
        out = {"loss_qvalue": errors.square().sum(0).mean()}
        if self.train_actor:
            action, log_prob = squashed_sample(*self.actor(tensordict[self.actor_keys[0]].detach()))
            value = self._merge(self.critics(features.detach(), action, frozen=True), 0)
            entropy = -log_prob.detach().mean()
            out["loss_actor"] = (alpha * log_prob - value).mean()
            out["loss_alpha"] = self.log_alpha * (entropy + action.shape[-1])
            out |= {"alpha": alpha, "entropy": entropy}
        return TensorDict(out)

    @torch.no_grad()
    def _target(self, batch: TensorDictBase, alpha: Tensor) -> Tensor:
        after = batch["next"]
        action, log_prob = squashed_sample(*self.actor(after[self.actor_keys[1]]))
        value = self._merge(self.target_critics(after["target_features"], action), 0)
        value = value - alpha * log_prob
        discount = self.discount ** batch["steps_to_next_obs"] * ~after["terminated"]
        return self.reward_scale * after["reward"][:, 0] + discount[:, 0] * value
