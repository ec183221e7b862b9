"""Latent prediction, after SPR (Schwarzer et al., 2021), with an optional reward head."""

from dataclasses import dataclass
from functools import partial

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from tensordict.nn import dispatch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torchrl.objectives import LossModule

from rcrl_modules.checks import check_choice, check_range, read, read_per_row, read_vectors
from rcrl_modules.models.network import action_vectors

__all__ = ["SPRLoss"]

DISTANCES = ("squared", "cosine")
TARGETS = "a slow copy's features, as JointLoss(target_encoder=...) writes them"


class SPRLoss(LossModule):
    """Trains features to predict the later features of a slow copy of the encoder, and the rewards.

    A residual MLP takes features and an action to the next features, and is rolled forward.
    Writes "loss_spr", and its detached terms as "spr_latent_error" and "spr_reward_error".

    Args:
        in_features: the width of "features".
        actions: the number of an action's dimensions, or of choices. A choice may be an index or
            one-hot.
        steps: None reads plain transitions: "action", and "reward" and "target_features" under
            "next". A number k reads "action", "reward" and "valid" from "future", a sub-TensorDict
            of batch size [..., k] that starts with the row's own step.
        every_step: compares each rolled step with "target_features" under "future". Otherwise only
            the last valid one is compared, with those under "next", which a k-step return has.
        distance: "squared" is the mean over features, and suits bounded ones. "cosine" is one
            minus the cosine, and cannot be lowered by shrinking them.
        reward_weight: of the squared error in sign(r) log(1 + |r|). 0 leaves the head out.
        transition: in place of the MLP, from features joined with an action to their change.
        projection: maps both sides before they are compared.
        predictor: then maps the predicted side alone.
        reduction: "mean", "sum" or "none".

    Examples:
        >>> after = {"reward": torch.ones(4, 1), "target_features": torch.randn(4, 8)}
        >>> rows = {"features": torch.randn(4, 8), "action": torch.randn(4, 2), "next": after}
        >>> SPRLoss(8, 2)(TensorDict(rows, batch_size=4))["loss_spr"].backward()
    """

    @dataclass
    class _AcceptedKeys:
        """The keys that `set_keys` can rename.

        Attributes:
            features: the encoder's output, [..., D].
            target_features: its slow copy's.
            action: at the root, or under `future`.
            reward: under "next", or under `future`.
            future: the sub-TensorDict of each row's next k steps.
            valid: under `future`, false for the steps beyond an episode's end.
        """

        features: NestedKey = "features"
        target_features: NestedKey = "target_features"
        action: NestedKey = "action"
        reward: NestedKey = "reward"
        future: NestedKey = "future"
        valid: NestedKey = "valid"

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys

    def __init__(
        self,
        in_features: int,
        actions: int,
        *,
        steps: int | None = None,
        every_step: bool = False,
        hidden_features: int = 256,
        distance: str = "cosine",
        reward_weight: float = 1.0,
        transition: nn.Module | None = None,
        projection: nn.Module | None = None,
        predictor: nn.Module | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        check_range("steps", 1 if steps is None else steps, 1)
        check_range("reward_weight", reward_weight, 0)
        check_choice("distance", distance, DISTANCES)
        check_choice("reduction", reduction, ("mean", "sum", "none"))
        self.in_features, self.actions, self.steps = in_features, actions, steps
        self.every_step = every_step and steps is not None
        self.distance, self.reward_weight, self.reduction = distance, reward_weight, reduction
        flat = partial(_mlp, in_features + actions, hidden_features, in_features)
        self.transition = flat() if transition is None else transition
        self.projection = nn.Identity() if projection is None else projection
        self.predictor = nn.Identity() if predictor is None else predictor
        self.reward_head = _mlp(in_features, hidden_features, 1) if reward_weight else None
        self.out_keys = ["loss_spr", "spr_latent_error"]
        self.out_keys += ["spr_reward_error"] if reward_weight else []

    @property
    def in_keys(self) -> list[NestedKey]:
        keys = self.tensor_keys
        wanted = [keys.features, self._target_key]
        if self.steps is None:
            wanted += [keys.action, *[("next", keys.reward)] * bool(self.reward_weight)]
        else:
            each = [keys.action, keys.valid, *[keys.reward] * bool(self.reward_weight)]
            wanted += [(keys.future, key) for key in each]
        return [unravel_key(key) for key in wanted]

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        latent = read_vectors(tensordict, self.tensor_keys.features, self.in_features, "features")
        actions, valid, rewards = self._read_steps(tensordict)
        rolled = []
        for action in actions.to(latent.dtype).unbind(1):
            rolled.append(latent := latent + self.transition(torch.cat([latent, action], -1)))
        predicted, count = torch.stack(rolled, 1), valid.sum(1)
        if not self.every_step:
            _check_reach(tensordict, count)

        def mean_over_valid(errors: Tensor) -> Tensor:
            return errors.where(valid, 0).sum(1) / count.clamp_min(1)

        if self.every_step:
            future = tensordict[self.tensor_keys.future]
            target = read_vectors(
                future, self.tensor_keys.target_features, self.in_features, TARGETS
            )
            # What stands beyond an episode's end may be anything, even NaN.
            target = target.view_as(predicted).where(valid[..., None], 0)
            loss = mean_over_valid(self._distance(predicted, target))
        else:
            target = read_vectors(tensordict, self._target_key, self.in_features, TARGETS)
            last = (count - 1).clamp_min(0)[:, None, None].expand(-1, 1, self.in_features)
            loss = self._distance(predicted.gather(1, last)[:, 0], target) * (count > 0)
        out = {"spr_latent_error": loss.detach().mean()}
        if self.reward_head is not None and rewards is not None:
            squashed = (rewards.sign() * rewards.abs().log1p()).where(valid, 0)
            error = mean_over_valid((self.reward_head(predicted)[..., 0] - squashed).square())
            loss, out["spr_reward_error"] = loss + self.reward_weight * error, error.detach().mean()
        loss = self._reduce_loss(loss.view(tensordict.shape), tensordict=tensordict)
        return TensorDict({"loss_spr": loss, **out})

    @property
    def _target_key(self) -> NestedKey:
        keys = self.tensor_keys
        return unravel_key((keys.future if self.every_step else "next", keys.target_features))

    def _read_steps(self, batch: TensorDictBase) -> tuple[Tensor, Tensor, Tensor | None]:
        """The actions [N, k, actions], which steps are valid [N, k], and the rewards [N, k]."""
        keys, k = self.tensor_keys, self.steps or 1
        if self.steps is None:
            steps, reward_key = batch, unravel_key(("next", keys.reward))
        else:
            steps, reward_key = read(batch, keys.future, "each row's next steps"), keys.reward
            if steps.shape != (*batch.shape, k):
                raise ValueError(
                    f"{keys.future!r} must have batch size {[*batch.shape, k]}, for steps={k}; "
                    f"got {[*steps.shape]}"
                )
        actions = action_vectors(read(steps, keys.action, "actions"), steps.shape, self.actions)
        actions = actions.reshape(-1, k, self.actions)
        if self.steps is None:
            valid = torch.ones_like(actions[..., 0], dtype=torch.bool)
        else:
            valid = read_per_row(steps, keys.valid, "a flag for each step").reshape(-1, k).bool()
            actions = actions.where(valid[..., None], 0)
        if self.reward_head is None:
            return actions, valid, None
        return actions, valid, read_per_row(steps, reward_key, "rewards").reshape(-1, k)

    def _distance(self, predicted: Tensor, target: Tensor) -> Tensor:
        predicted = self.predictor(self.projection(predicted))
        with torch.no_grad():
            target = self.projection(target)
        if self.distance == "squared":
            return (predicted - target.detach()).square().mean(-1)
        return 1 - (normalize(predicted, dim=-1) * normalize(target.detach(), dim=-1)).sum(-1)


def _check_reach(batch: TensorDictBase, count: Tensor) -> None:
    steps = batch.get("steps_to_next_obs", None)
    can_look = count.is_cpu and not torch.compiler.is_compiling()  # Elsewhere it would stall.
    if steps is not None and can_look and not torch.equal(steps.flatten().long(), count):
        raise ValueError(
            "'next' is not as many steps ahead ('steps_to_next_obs') as SPRLoss has actions for. "
            "Give it steps=n and each row's next n actions under 'future', or one-step transitions"
        )


def _mlp(in_features: int, hidden: int, out_features: int) -> nn.Module:
    check_range("hidden_features", hidden, 1)
    return nn.Sequential(nn.Linear(in_features, hidden), nn.ReLU(), nn.Linear(hidden, out_features))
