"""Linear probes that are scored only on episodes they were not fitted to."""

import torch
from torch import Tensor

RIDGES = torch.logspace(-3, 3, 7).double()  # Per row, on standardised features.
Rows = tuple[Tensor, Tensor]  # Features [N, D] and targets [N, T], in float64.


def held_out_predictions(groups: list[Rows]) -> Tensor:
    """Predicts each group's targets by ridge regression on the other groups: [all rows, T].

    A target's ridge is the one that best predicts those from each other, so it takes three groups.
    """
    predictions = []
    for (x, _), others in _leave_one_out(groups):
        errors = [
            (_ridge(rest, x_) - y_).square().sum(1) for (x_, y_), rest in _leave_one_out(others)
        ]
        best = torch.stack(errors).sum(0).argmin(0)
        predictions.append(_ridge(others, x).take_along_dim(best[None, None], 0)[0])
    return torch.cat(predictions)


def r_squared(predictions: Tensor, truth: Tensor) -> float:
    """1 is perfect, and 0 is no better than the mean. NaN if the truth does not vary."""
    spread = (truth - truth.mean()).square().sum()
    return (1 - (predictions - truth).square().sum() / spread).item() if spread else torch.nan


def _leave_one_out(groups: list[Rows]) -> list[tuple[Rows, list[Rows]]]:
    return [(one, groups[:k] + groups[k + 1 :]) for k, one in enumerate(groups)]


def _ridge(groups: list[Rows], queries: Tensor) -> Tensor:
    """The predictions for [N, D] under each of RIDGES: [len(RIDGES), N, T]."""
    x, y = (torch.cat(column) for column in zip(*groups, strict=True))
    spread, mean = torch.std_mean(x, 0, correction=0)
    spread += 0.01 * spread.mean() + 1e-12  # A unit that is nearly dead should not be magnified.
    z, queries, centred = (x - mean) / spread, (queries - mean) / spread, y - y.mean(0)
    if len(z) < z.shape[1]:  # The same solution from the smaller of the two Gram matrices.
        gram, queries, products = z @ z.T, queries @ z.T, centred
    else:
        gram, products = z.T @ z, z.T @ centred
    variances, axes = torch.linalg.eigh(gram)
    weights = axes.T @ products / (variances + len(z) * RIDGES[:, None])[..., None]
    return queries @ axes @ weights + y.mean(0)
