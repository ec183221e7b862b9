"""A discriminator's scores and loss over all pairs of two batches, in O(N x M) memory."""

from rcrl_kernels._backends import resolve_backend
from rcrl_kernels._pairwise import pairwise_contrastive_loss, pairwise_scores

__all__ = ["pairwise_contrastive_loss", "pairwise_scores", "resolve_backend"]
