"""Z-learning: tells whether two state-actions have returns in the same quantile."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from rcrl_modules.checks import read
from rcrl_modules.models.discriminator import PairDiscriminator
from rcrl_modules.models.network import action_vectors
from rcrl_modules.objectives.z_learning import ZLearningLoss
from rcrl_modules.protocols import Auxiliary, Host, Needs
from rcrl_modules.settings import setting


@dataclass(kw_only=True)
class ZLearning(Auxiliary):
    _title = "Z-learning"
    # rewards: their sum over each horizon, with a discriminator each. critic: the RL loss's target.
    labels: str = setting("rewards", choices=("rewards", "critic"))
    horizons: list[int] = setting([5], 1)  # In agent steps.
    bins: int = setting(8, 2)
    action_sequences: bool = False  # The embedding holds all of a horizon's actions, not the first.
    hidden: int = setting(256, 1)

    def needs(self) -> Needs:
        return Needs(future_steps=max(self.horizons) * (self.labels == "rewards"))

    def build(self, host: Host) -> nn.ModuleDict:
        self._actions = host.actions
        widths = [host.embedding_features]
        if self.labels == "rewards":
            sequences = [host.features + h * host.actions for h in self.horizons]
            widths = sequences if self.action_sequences else widths * len(self.horizons)
        losses = [ZLearningLoss(PairDiscriminator(w, self.hidden), bins=self.bins) for w in widths]
        return nn.ModuleDict({"embedding": host.embedding(), "losses": nn.ModuleList(losses)})

    def loss(self, module: Any, batch: TensorDictBase) -> Tensor:
        terms = []
        for loss, (x, returns) in zip(module.losses, self._examples(module, batch), strict=True):
            if self._shuffled:
                returns = returns[torch.rand_like(returns).argsort()]
            rows = TensorDict(embedding=x, value_target=returns, batch_size=batch.shape)
            terms.append(loss(rows)["loss_z_learning"])
        return torch.stack(terms).mean()

    def _examples(self, module: Any, batch: TensorDictBase) -> list[tuple[Tensor, Tensor]]:
        """For each discriminator, the embeddings and their returns."""
        x = module.embedding(batch.copy())["embedding"]
        if self.labels == "critic":
            return [(x, read(batch, "value_target", "the agent's loss to write its target"))]
        future, examples = batch["future"], []
        actions = self._sequences(future) if self.action_sequences else None
        for horizon in self.horizons:
            if actions is not None:
                x = torch.cat([batch["features"], actions[:, :horizon].flatten(1)], -1)
            # Beyond a time limit, the rewards are taken to go on at their mean.
            known = (future["valid"] | future["terminated"])[:, :horizon].sum(1)
            # In float64, or rounding would put equal returns in different bins.
            total = future["reward"][:, :horizon].double().sum(1)
            examples.append((x, (total * horizon / known).float()))
        return examples

    def _sequences(self, future: TensorDictBase) -> Tensor:
        """[N, k, A]. Other rows' actions follow a terminal step: padding would tell the return."""
        actions = action_vectors(future["action"], future.shape, self._actions)
        rows, steps = (torch.arange(size, device=actions.device) for size in future.shape)
        others = actions[(rows[:, None] + steps) % len(rows), 0]
        return others.where((future["terminated"] & ~future["valid"])[..., None], actions)

    def _suit(self, run: Any) -> None:
        self._shuffled = run.aux.shuffle_labels
