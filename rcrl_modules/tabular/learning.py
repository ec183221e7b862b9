"""Z-learning: a discrete encoder and a discriminator table, fitted to labelled pairs.

For a given encoder the best table holds the mean label of each pair of classes, so only encoders
are searched. The data enter as tallies [2, X, X]: per ordered pair of state-actions, how often
the returns shared a bin, and how often the pair was drawn.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rcrl_modules.checks import SettingError
from rcrl_modules.data.returns import check_count

__all__ = ["z_learning"]

RESTARTS = 20


class Fit(NamedTuple):
    encoder: np.ndarray
    discriminator: np.ndarray
    loss: float


def z_learning(
    pairs: ArrayLike,
    return_bins: ArrayLike,
    *,
    state_actions: int,
    classes: int,
    restarts: int = RESTARTS,
    seed: int = 0,
) -> Fit:
    """Minimises the mean of (w[encoder[x1], encoder[x2]] - y)^2, where y is 1 for a shared bin.

    This is a local search from `restarts` starts, so it can miss the exact minimiser.

    Args:
        pairs: integers [n, 2], from 0 to `state_actions` - 1.
        return_bins: integers [n, 2], the bin of one sampled return for each.
        classes: N, the most classes that the encoder may use.

    Returns:
        A named tuple of `encoder`, int64 [state_actions]; `discriminator`, the table w
        [classes, classes], 0 where no pair fell; and `loss`.

    Examples:
        >>> pairs = np.array([[0, 1], [1, 0], [0, 2], [2, 1], [2, 2]])
        >>> fit = z_learning(pairs, np.array([5, 5, 7])[pairs], state_actions=3, classes=2)
        >>> bool(fit.encoder[0] == fit.encoder[1] != fit.encoder[2]), fit.loss
        (True, 0.0)
    """
    check_count("classes", classes)
    check_count("restarts", restarts)
    return search(tally(pairs, return_bins, state_actions), classes, restarts=restarts, seed=seed)


def search(tallies: np.ndarray, classes: int, *, restarts: int = RESTARTS, seed: int = 0) -> Fit:
    rng, state_actions = np.random.default_rng(seed), tallies.shape[-1]
    # Spread-out starts find the classes when data are plenty; random ones serve when noise rules.
    starts = (
        rng.integers(classes, size=[state_actions]) if start % 2 else _spread(tallies, classes, rng)
        for start in range(restarts)
    )
    fits = (fit_table(tallies, _descend(tallies, start, classes, rng), classes) for start in starts)
    return min(fits, key=lambda fit: fit.loss)


def brute_force(tallies: np.ndarray, classes: int) -> Fit:
    """The exact minimiser. Classes have no order, so the first state-action stays in class 0."""
    rests = product(range(classes), repeat=tallies.shape[-1] - 1)
    fits = (fit_table(tallies, np.array((0, *rest)), classes) for rest in rests)
    return min(fits, key=lambda fit: fit.loss)


def tally(pairs: ArrayLike, return_bins: ArrayLike, state_actions: int) -> np.ndarray:
    check_count("state_actions", state_actions)
    pairs, return_bins = np.asarray(pairs), np.asarray(return_bins)
    if pairs.shape[1:] != (2,) or pairs.shape != return_bins.shape or len(pairs) == 0:
        raise SettingError(
            "pairs and return_bins must both have shape [n, 2], with n at least 1; "
            f"got {list(pairs.shape)} and {list(return_bins.shape)}"
        )
    for name, array in (("pairs", pairs), ("return_bins", return_bins)):
        if array.dtype.kind not in "iu":
            raise SettingError(f"{name} must hold integers; got {array.dtype}")
    if pairs.min() < 0 or pairs.max() >= state_actions:
        raise SettingError(
            f"pairs must be from 0 to {state_actions - 1}; got {pairs.min()} to {pairs.max()}"
        )
    shape = (state_actions, state_actions)
    cell = np.ravel_multi_index(tuple(pairs.T), shape)
    shared = cell[return_bins[:, 0] == return_bins[:, 1]]
    counts = [np.bincount(cells, minlength=state_actions**2) for cells in (shared, cell)]
    return np.array(counts, dtype=float).reshape(2, *shape)


def fit_table(tallies: np.ndarray, encoder: np.ndarray, classes: int) -> Fit:
    """The best discriminator for a given encoder, and its loss."""
    member = np.eye(classes)[encoder]
    shared, drawn = member.T @ tallies @ member
    table = shared / np.maximum(drawn, 1)
    return Fit(encoder, table, float((shared * (1 - table)).sum() / drawn.sum()))


def _spread(tallies: np.ndarray, classes: int, rng: np.random.Generator) -> np.ndarray:
    """Groups state-actions around `classes` of them whose mean labels lie far apart."""
    shared, drawn = tallies + tallies.transpose(0, 2, 1)
    labels = shared / np.maximum(drawn, 1)
    centre, distances = int(rng.integers(len(labels))), []
    for _ in range(classes):
        distances.append(np.square(labels - labels[centre]).sum(-1))
        centre = int(np.min(distances, 0).argmax())
    return np.argmin(distances, 0)


def _descend(
    tallies: np.ndarray, encoder: np.ndarray, classes: int, rng: np.random.Generator
) -> np.ndarray:
    """Moves one state-action at a time to its best class, until no move lowers the loss."""
    member = np.eye(classes)[encoder]
    least_gain = 1e-13 * tallies[1].sum()  # Above rounding, so that ties cannot cycle.
    moved = True
    while moved:
        moved = False
        for x in rng.permutation(len(member)):
            old = member[x].argmax()
            member[x] = 0
            gains = _gains(tallies, member, x)
            new = gains.argmax() if gains.max() > gains[old] + least_gain else old
            member[x, new] = 1
            moved |= new != old
    return member.argmax(-1)


def _gains(tallies: np.ndarray, member: np.ndarray, x: int) -> np.ndarray:
    """Per class, by how much the summed loss falls (up to a constant) if classless x joins it."""
    blocks = member.T @ tallies @ member
    as_first, as_second = tallies[:, x] @ member, tallies[:, :, x] @ member
    # Joining class c changes row c and column c of the table, which cross at (c, c).
    before = _explained(blocks)
    rows = _explained(blocks + as_first[:, None, :]) - before
    columns = _explained(blocks + as_second[:, :, None]) - before
    crossing = blocks.diagonal(0, 1, 2) + as_first + as_second + tallies[:, x, x, None]
    counted_apart = (before + rows + columns).diagonal()
    return rows.sum(1) + columns.sum(0) + _explained(crossing) - counted_apart


def _explained(tallies: np.ndarray) -> np.ndarray:
    """A cell's summed squared error at its mean label is `shared` minus this."""
    shared, drawn = tallies
    return shared * shared / np.maximum(drawn, 1)
