"""The network that tells whether two embeddings come from one segment."""

import torch
from torch import Tensor, nn

from rcrl_kernels import pairwise_contrastive_loss, pairwise_scores
from rcrl_modules.checks import check_range

__all__ = ["PairDiscriminator"]


class PairDiscriminator(nn.Module):
    """A one-hidden-layer MLP on a joined pair, split so that all pairs cost one kernel.

    ``p[i, j] = sigmoid(weight . relu(W1 LN(x[i]) + b + W2 LN(y[j])) + bias)``

    It starts as a distance (W2 = -W1, b = 0, weight < 0), so equal inputs score highest. From
    PyTorch's default initialisation it was still at chance after 1,000 updates.

    Examples:
        >>> PairDiscriminator(8)(torch.randn(3, 8), torch.randn(5, 8)).shape
        torch.Size([3, 5])
    """

    def __init__(self, in_features: int, hidden_features: int = 256) -> None:
        super().__init__()
        check_range("in_features", in_features, 2)  # Layer norm erases a single feature.
        check_range("hidden_features", hidden_features, 1)
        self.in_features = in_features
        self.norm = nn.LayerNorm(in_features)
        self.left = nn.Linear(in_features, hidden_features)
        self.right = nn.Linear(in_features, hidden_features, bias=False)
        self.weight = nn.Parameter(torch.full((hidden_features,), -4 / hidden_features))
        self.bias = nn.Parameter(torch.tensor(1.0))
        with torch.no_grad():
            self.left.bias.zero_()
            self.right.weight.copy_(-self.left.weight)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Scores every pair: [N, D], [M, D] -> [N, M]."""
        return pairwise_scores(*self._project(x, y), self.weight, self.bias)

    def aligned_scores(self, x: Tensor, y: Tensor) -> Tensor:
        """Scores row i of `x` with row i of `y` alone: [N, D], [..., N, D] -> [..., N]."""
        left, right = self._project(x, y)
        return ((left + right).relu() @ self.weight + self.bias).sigmoid()

    def contrastive_loss(self, x: Tensor, y: Tensor, x_ids: Tensor, y_ids: Tensor) -> Tensor:
        """Each row's loss against all of `y`: [N, D], [M, D], [N], [M] -> [N]."""
        return pairwise_contrastive_loss(*self._project(x, y), self.weight, self.bias, x_ids, y_ids)

    def _project(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        for name, value in (("x", x), ("y", y)):
            if value.ndim < 2 or value.shape[-1] != self.in_features:
                raise ValueError(
                    f"{name} must have shape [rows, {self.in_features}]; got {list(value.shape)}"
                )
        return self.left(self.norm(x)), self.right(self.norm(y))
