from statistics import fmean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict

from rcrl_modules import PairDiscriminator, ZLearningLoss
from rcrl_modules.objectives.z_learning import quantile_bins


@pytest.mark.parametrize(
    ("returns", "bins", "expected"),
    [
        ([5, -1, 1000, 0.1, 7, 6], 3, [1, 0, 2, 0, 2, 1]),
        ([2, 2, 2, 2], 4, [2, 2, 2, 2]),
        ([0] * 15 + [1], 4, [1] * 15 + [3]),  # A rare reward, and a rare miss, stand apart.
        ([1] * 15 + [0], 4, [2] * 15 + [0]),
    ],
)
def test_quantile_bins(returns, bins, expected):
    assert quantile_bins(torch.tensor(returns).float(), bins).tolist() == expected


@given(st.lists(st.integers(-3, 3), min_size=2, max_size=11), st.integers(2, 5))
def test_the_loss_is_a_plain_loops_at_any_scale_of_return(returns, bins):
    discriminator, x = PairDiscriminator(4, 8), torch.randn(len(returns), 4)
    ranks = [sum(y < r for y in returns) + returns.count(r) / 2 for r in returns]
    labels, rows = [int(rank * bins / len(returns) + 1e-9) for rank in ranks], []
    for i in range(0, len(x), 2):
        sides = {True: [], False: []}
        for j in range(1, len(x), 2):
            score, same = (
                discriminator.aligned_scores(x[[i]], x[[j]]).item(),
                labels[i] == labels[j],
            )
            sides[same].append((score - same) ** 2)
        rows.append(sum(fmean(side) / 2 for side in sides.values() if side))
    for scale in (1e-6, 1e6):
        batch = TensorDict(
            embedding=x, value_target=scale * torch.tensor(returns), batch_size=len(x)
        )
        found = ZLearningLoss(discriminator, bins=bins)(batch)["loss_z_learning"]
        assert found.item() == pytest.approx(fmean(rows) * (len(set(labels)) > 1), abs=1e-5)


@pytest.mark.parametrize(("column", "low", "high"), [(3, 0, 0.18), (10, 0.23, 0.3)])
def test_it_learns_returns_that_the_input_decides_and_no_others(column, low, high):
    torch.manual_seed(0)
    encoder, loss = torch.nn.Linear(10, 4), ZLearningLoss(PairDiscriminator(4, 32), bins=4)
    optimizer = torch.optim.Adam([*encoder.parameters(), *loss.parameters()], 0.02)
    for _ in range(100):
        x = torch.randn(64, 11)
        optimizer.zero_grad()
        (value := loss(encoder(x[:, :10]), x[:, column].exp())).backward()
        optimizer.step()
    assert low < value < high  # Chance is 0.25.


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_return_that_is_not_finite_shows_in_the_loss(bad):
    loss = ZLearningLoss(PairDiscriminator(4))
    assert loss(torch.randn(4, 4), torch.tensor([0, 1, bad, 2])).isnan()
