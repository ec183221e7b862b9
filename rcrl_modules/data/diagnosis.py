"""Measures segments and pairs, and spots the ways in which RCRL silently does nothing."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rcrl_modules.checks import check_finite, check_ids
from rcrl_modules.data.positives import draw_positives

__all__ = ["diagnose_pairs"]

Scorer = Callable[[Tensor, Tensor], Tensor]

# The default threshold for control gives segments of 2 steps, or 50%, under a perfect policy.
MOSTLY_SELF_PAIRS = 0.6
PATIENCE_UPDATES = 2000
CHANCE_AUC = 0.55
PROBE_PAIRS = 1024  # At chance, the AUC's standard error is then about 0.01.


@torch.no_grad()
def diagnose_pairs(
    ids: Tensor,
    embeddings: Tensor | None = None,
    discriminator: Scorer | None = None,
    *,
    updates: int | None = None,
) -> dict[str, float]:
    """Measures the pairs that `ids` give, and warns if RCRL can learn little from them.

    It warns when most positives are the anchor itself, when there is only one segment, and when
    the discriminator is at chance. It draws from no generator but its own.

    Args:
        ids: integer, any shape. Pass whole stretches of steps, such as a rollout or a buffer: in
            a sampled batch, nearly every step is alone in its segment.
        embeddings: [*ids.shape, D], or [ids.numel(), D].
        discriminator: scores all pairs, [N, D], [M, D] -> [N, M], as a `PairDiscriminator` does.
        updates: how many it has had. Given fewer than 2,000, being at chance is no cause to warn.

    Returns:
        "self_pair_share", the chance that a uniform anchor draws itself, and "segment_length"
        (the mean) and "longest_segment", in steps. Embeddings add the mean similarities
        "cosine_positive" and "cosine_negative". A discriminator adds "discriminator_auc", where
        0.5 is chance. These three leave self-pairs out, and are NaN with no pair to measure.

    Examples:
        >>> diagnose_pairs(torch.tensor([0, 0, 0, 1]))
        {'self_pair_share': 0.5, 'segment_length': 2.0, 'longest_segment': 3.0}
    """
    check_ids("ids", ids)
    if ids.numel() == 0:
        raise ValueError("'ids' is empty, so there are no pairs to diagnose")
    if discriminator is not None and embeddings is None:
        raise ValueError("a discriminator needs 'embeddings' to score")
    lengths = ids.unique(return_counts=True)[1]
    metrics = {
        "self_pair_share": len(lengths) / ids.numel(),
        "segment_length": ids.numel() / len(lengths),
        "longest_segment": float(lengths.max()),
    }
    if embeddings is not None:
        metrics |= _probe(ids, embeddings, discriminator)
    for message in (
        self_pair_warning(metrics["self_pair_share"]),
        _one_segment_warning(len(lengths)),
        chance_warning(metrics.get("discriminator_auc", 1.0), updates),
    ):
        if message:
            warnings.warn(message, stacklevel=3)  # `no_grad` adds a frame.
    return metrics


def self_pair_warning(share: float, *, threshold: str = "threshold") -> str | None:
    """`threshold` is the caller's name for that setting."""
    if not share > MOSTLY_SELF_PAIRS:
        return None
    return (
        f"{share:.0%} of positives are the anchor itself, because most segments are one step "
        f"long. Raise {threshold} above the reward of one agent step."
    )


def chance_warning(
    auc: float,
    updates: int | None,
    *,
    threshold: str = "threshold",
    strengthen: str = "Give the RCRL loss more weight",
) -> str | None:
    """`strengthen` says how the caller's user gives RCRL more of the gradient."""
    if not auc < CHANCE_AUC or (updates is not None and updates < PATIENCE_UPDATES):
        return None
    after = "" if updates is None else f" after {updates:,} updates"
    return (
        f"the discriminator is still at chance (AUC {auc:.2f}){after}. {strengthen}, "
        f"or lower {threshold} for shorter segments."
    )


def auc(positive: Tensor, negative: Tensor) -> float:
    """The chance that a positive outscores a negative, with ties as half. NaN if one is empty."""
    ordered = negative.sort().values
    below = torch.searchsorted(ordered, positive)
    not_above = torch.searchsorted(ordered, positive, right=True)
    return ((below + not_above).double().mean() / 2 / len(negative)).item()


def separation(
    x: Tensor, y: Tensor, ids: Tensor, is_self_pair: Tensor, discriminator: Scorer | None
) -> dict[str, float]:
    """How far anchors `x` [N, D] are from their positives `y`, and from other segments'.

    A step paired with itself is too easy, and is left out.
    """
    is_positive, is_negative = torch.diag(~is_self_pair), ids[:, None] != ids
    cosine = normalize(x) @ normalize(y).T
    metrics = {
        "cosine_positive": cosine[is_positive].mean().item(),
        "cosine_negative": cosine[is_negative].mean().item(),
    }
    if discriminator is not None:
        scores = discriminator(x, y)
        if scores.shape != cosine.shape:
            raise ValueError(
                f"the discriminator must score all pairs, as {list(cosine.shape)}; "
                f"got {list(scores.shape)}"
            )
        metrics["discriminator_auc"] = auc(scores[is_positive], scores[is_negative])
    return metrics


def _one_segment_warning(segments: int) -> str | None:
    if segments > 1:
        return None
    return "all steps share one segment, so there are no negatives. Lower threshold, or add steps."


def _probe(ids: Tensor, embeddings: Tensor, discriminator: Scorer | None) -> dict[str, float]:
    rows = embeddings.shape[:-1]
    if not rows or not (ids.shape in (rows, (*rows, 1)) or rows == (ids.numel(),)):
        raise ValueError(
            f"'embeddings' must hold one vector for each of the {list(ids.shape)} ids; "
            f"got {list(embeddings.shape)}"
        )
    check_finite("embeddings", embeddings)
    ids, embeddings = ids.flatten().to(embeddings.device), embeddings.flatten(0, -2)
    generator = torch.Generator().manual_seed(0)
    anchors = torch.randint(len(ids), (PROBE_PAIRS,), generator=generator).to(ids.device)
    positives = draw_positives(ids, anchors, generator=generator)
    x, y = embeddings[anchors], embeddings[positives]
    return separation(x, y, ids[anchors], anchors == positives, discriminator)
