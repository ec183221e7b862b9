"""Z-learning (Liu et al., 2021) on deep features."""

from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase, dispatch
from torch import Tensor
from torchrl.objectives import LossModule

from rcrl_modules.checks import check_module, check_range, read, read_per_row, read_vectors
from rcrl_modules.data.returns import check_count
from rcrl_modules.models.discriminator import PairDiscriminator
from rcrl_modules.objectives.recurrent import encode

__all__ = ["ZLearningLoss"]


def quantile_bins(returns: Tensor, bins: int) -> Tensor:
    """[N] -> int64 [N]. Equal returns share the bin of their mean rank."""
    ordered = returns.sort().values
    below, up_to = (torch.searchsorted(ordered, returns, right=right) for right in (False, True))
    return (below + up_to) * bins // (2 * len(returns))


class ZLearningLoss(LossModule):
    """Trains embeddings and a discriminator to tell whether two returns fall in the same bin.

    Reads "embedding" and "value_target", and writes "loss_z_learning", a mean over the batch. The
    bins are the batch's own quantiles, so there is no range to set. Each even row is scored with
    each odd row, in one kernel, so no row meets itself. A batch whose returns all share one bin has
    a loss of 0.

    Args:
        discriminator: its `in_features` is the embedding's width.
        encoder: makes the embedding from each row's own keys, as in `RCRLLoss`.
        bins: each holds an equal share of the batch.

    Examples:
        >>> rows = {"embedding": torch.randn(16, 8), "value_target": torch.randn(16, 1)}
        >>> loss = ZLearningLoss(PairDiscriminator(8), bins=4)
        >>> loss(TensorDict(rows, batch_size=16))["loss_z_learning"].backward()
    """

    @dataclass
    class _AcceptedKeys:
        """The keys that `set_keys` can rename.

        Attributes:
            embedding: the state-action embedding, [..., D].
            value_target: any return, [...] or [..., 1]. TorchRL's GAE writes this one.
        """

        embedding: NestedKey = "embedding"
        value_target: NestedKey = "value_target"

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys

    def __init__(
        self,
        discriminator: PairDiscriminator,
        encoder: TensorDictModuleBase | None = None,
        *,
        bins: int = 8,
    ) -> None:
        super().__init__()
        check_module("encoder", encoder)
        check_count("bins", bins)
        check_range("bins", bins, 2)
        self.discriminator, self.encoder, self.bins = discriminator, encoder, bins
        self.out_keys = ["loss_z_learning"]

    @property
    def in_keys(self) -> list[NestedKey]:
        inputs = [self.tensor_keys.embedding] if self.encoder is None else self.encoder.in_keys
        return [*inputs, self.tensor_keys.value_target]

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys, rows = self.tensor_keys, tensordict
        expected = "a return for each row; set_keys(value_target=...) names another key"
        returns = read_per_row(tensordict, keys.value_target, expected).detach().flatten()
        if len(returns) < 2:
            raise ValueError(f"Z-learning compares rows, and this batch has {len(returns)}")
        if self.encoder is not None:
            inputs = {key: read(rows, key, "the encoder's input") for key in self.encoder.in_keys}
            rows = encode(self.encoder, TensorDict(inputs, batch_size=rows.shape))
        x = read_vectors(rows, keys.embedding, self.discriminator.in_features, "an embedding")
        labels = quantile_bins(returns.contiguous(), self.bins)
        loss = self.discriminator.contrastive_loss(x[::2], x[1::2], labels[::2], labels[1::2])
        # With one bin the labels say only that all rows are alike, which would collapse them.
        loss = loss * (labels != labels[0]).any()
        # A return that is not finite has a rank like any other, so the loss has to show it.
        return TensorDict({"loss_z_learning": loss.mean() + (0 * returns).sum().to(loss.dtype)})
