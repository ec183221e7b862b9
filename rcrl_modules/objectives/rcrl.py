"""RCRL's auxiliary loss."""

import warnings
from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from tensordict.nn import TensorDictModuleBase, dispatch
from torch import Tensor
from torchrl.objectives import LossModule

from rcrl_modules.checks import (
    check_choice,
    check_ids,
    check_module,
    read,
    read_per_row,
    read_vectors,
)
from rcrl_modules.models.discriminator import PairDiscriminator
from rcrl_modules.objectives.recurrent import encode

__all__ = ["RCRLLoss"]

PAIRINGS = ("all_pairs", "triplet", "in_batch")


def balanced_squared_error(scores: Tensor, same: Tensor) -> Tensor:
    """Half the mean error over `same`, plus half that over the rest: [K, N] each -> [N]."""
    same = same.to(scores.dtype)
    count = same * same.sum(0) + (1 - same) * (1 - same).sum(0)
    return 0.5 * ((scores - same).square() / count).sum(0)


class RCRLLoss(LossModule):
    """Trains embeddings and a discriminator to tell whether two state-actions share a segment.

    Reads "embedding" and "segment_id", and the same under "positive" (and "negative", for
    triplets), as :class:`~rcrl_modules.SegmentPairs` provides them. Writes "loss_rcrl". The input
    is left unchanged, and priority weights are not applied.

    Args:
        discriminator: its `in_features` is the embedding's width.
        encoder: makes the embedding from each row's own keys. Its parameters count among this
            module's. Without it, the batch must hold the embeddings. A recurrent encoder takes one
            step from each row's stored state.
        pairing: "all_pairs" scores every anchor with every positive, in one kernel. "triplet"
            scores each anchor with its own positive and negative, as the paper does. "in_batch"
            is "all_pairs" on a batch whose second half is the positives of its first, from
            `SegmentPairs(in_batch=True)`. Segment ids give the labels in all three.
        reduction: "mean", "sum" or "none", over the anchors.

    Examples:
        >>> embedding = torch.randn(4, 8, requires_grad=True)
        >>> rows = TensorDict(embedding=embedding, segment_id=torch.arange(4), batch_size=4)
        >>> loss = RCRLLoss(PairDiscriminator(8))(rows.copy().set("positive", rows))
        >>> loss["loss_rcrl"].backward()
    """

    @dataclass
    class _AcceptedKeys:
        """The keys that `set_keys` can rename.

        Attributes:
            embedding: the state-action embedding, [..., D].
            segment_id: the label, integer [...] or [..., 1].
            positive: the sub-TensorDict of rows from the anchors' segments.
            negative: the sub-TensorDict of rows from anywhere, for triplets.
        """

        embedding: NestedKey = "embedding"
        segment_id: NestedKey = "segment_id"
        positive: NestedKey = "positive"
        negative: NestedKey = "negative"

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys

    def __init__(
        self,
        discriminator: PairDiscriminator,
        encoder: TensorDictModuleBase | None = None,
        *,
        pairing: str = "all_pairs",
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        check_module("encoder", encoder)
        check_choice("pairing", pairing, PAIRINGS)
        check_choice("reduction", reduction, ("mean", "sum", "none"))
        self.discriminator = discriminator
        self.encoder = encoder
        self.pairing = pairing
        self.reduction = reduction
        self.out_keys = ["loss_rcrl"]

    @property
    def in_keys(self) -> list[NestedKey]:
        inputs = [self.tensor_keys.embedding] if self.encoder is None else self.encoder.in_keys
        row_keys = [*inputs, self.tensor_keys.segment_id]
        return row_keys + [unravel_key((name, key)) for name in self._partners for key in row_keys]

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        for name in self._partners:
            unit = "SegmentPairs(negatives=True)" if self.pairing == "triplet" else "SegmentPairs()"
            read(tensordict, name, f"a batch of a TensorDictReplayBuffer(sample_unit={unit})")
        embedded = [self._embed(tensordict, under) for under in [(), *zip(self._partners)]]
        anchors = tensordict
        if self.pairing == "in_batch":
            _check_halves(tensordict, ids=embedded[0][1])
            anchors = tensordict.select(*self._loss_mask_keys(), strict=False).chunk(2)[0]
            embedded = list(zip(*(part.chunk(2) for part in embedded[0]), strict=True))
        (x, *y), (x_ids, *y_ids) = zip(*embedded, strict=True)
        if torch.is_grad_enabled() and not x.requires_grad:
            warnings.warn(
                "the embeddings have no gradient, so RCRL trains no encoder. If they come from "
                "features that a collector stored, give RCRLLoss or JointLoss the encoder.",
                stacklevel=2,
            )
        if self.pairing == "triplet":
            scores = self.discriminator.aligned_scores(x, torch.stack(y))
            loss = balanced_squared_error(scores, torch.stack(y_ids) == x_ids)
        else:
            loss = self.discriminator.contrastive_loss(x, y[0], x_ids, y_ids[0])
        loss = self._reduce_loss(loss.view(anchors.shape), tensordict=anchors)
        return TensorDict({"loss_rcrl": loss}, batch_size=loss.shape)

    @property
    def _partners(self) -> list[NestedKey]:
        partners = [self.tensor_keys.positive, self.tensor_keys.negative]
        return partners[: {"in_batch": 0, "all_pairs": 1, "triplet": 2}[self.pairing]]

    def _embed(self, batch: TensorDictBase, under: tuple[NestedKey, ...]) -> tuple[Tensor, Tensor]:
        """The embeddings [N, D] and ids [N] of the anchors, or of the partners `under` a key."""

        def full(key: NestedKey) -> NestedKey:
            return unravel_key((*under, key))

        id_key = full(self.tensor_keys.segment_id)
        ids = read_per_row(batch, id_key, "ids from SegmentCounter or add_segment_ids")
        check_ids(id_key, ids)
        expected = "an embedding in the batch, since RCRLLoss has no encoder"
        if self.encoder is not None:
            inputs = {k: read(batch, full(k), "the encoder's input") for k in self.encoder.in_keys}
            encoded = encode(self.encoder, TensorDict(inputs, batch_size=batch.shape))
            batch = batch.empty().set(under, encoded) if under else encoded
            expected = "the encoder to write it; set_keys(embedding=...) names another key"
        width = self.discriminator.in_features
        embedding = read_vectors(batch, full(self.tensor_keys.embedding), width, expected)
        return embedding, ids.reshape(-1).long()


def _check_halves(batch: TensorDictBase, ids: Tensor) -> None:
    can_look = ids.is_cpu and not torch.compiler.is_compiling()  # Elsewhere it would stall.
    if batch.ndim != 1 or len(batch) % 2 or (can_look and not torch.equal(*ids.chunk(2))):
        raise ValueError(
            "pairing='in_batch' needs one batch dimension of even size, whose second half is the "
            "positives of its first, as SegmentPairs(in_batch=True) draws it. This batch of size "
            f"{list(batch.shape)} is not so"
        )
