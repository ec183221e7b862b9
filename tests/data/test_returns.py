import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

from rcrl_modules import PairDiscriminator, RCRLLoss, SegmentPairs
from rcrl_modules.data.returns import binned_returns


def test_returns_stop_at_done_and_at_the_end_of_a_row():
    reward = torch.tensor([[0.0, 4.0, 1.0, 2.0], [8.0, 0.0, -9.0, 20.0]])
    done = torch.tensor([[0, 1, 0, 0], [1, 0, 1, 0]]).bool()
    labels = binned_returns(reward, done, bins=8, low=0, high=8, discount=0.5)
    assert labels.dtype == torch.int64
    assert labels.tolist() == [[2, 4, 2, 2], [7, 0, 0, 7]]
    assert done[:, -1].tolist() == [False, False]


@given(
    st.lists(st.tuples(st.integers(-10, 10), st.booleans()), max_size=7),
    st.sampled_from([0, 5, 9, 10]),
    st.sampled_from([1, 3, 10, 40]),
)
def test_bins_match_exact_fractions_even_on_the_edges(steps, tenths, bins):
    expected = []
    for start in range(len(steps)):
        total = Fraction(0)
        for delay, (reward, done) in enumerate(steps[start:]):
            total += Fraction(tenths, 10) ** delay * Fraction(reward, 10)
            if done:
                break
        expected.append(min(max(math.floor((total + 2) / 4 * bins), 0), bins - 1))
    reward = torch.tensor([reward / 10 for reward, _ in steps], dtype=torch.float64)
    done = torch.tensor([done for _, done in steps])
    labels = binned_returns(reward, done, bins=bins, low=-2, high=2, discount=tenths / 10)
    assert labels.tolist() == expected


def episode(length):
    """Pays 1 at its last step: the last three steps fall in bins 1, 2 and 3, the others in 0."""
    last = torch.arange(length) == length - 1
    labels = binned_returns(last.float(), last, bins=4, low=0, high=1, discount=0.5)
    return TensorDict(segment_id=labels, embedding=torch.randn(length, 8), batch_size=length)


def test_segment_pairs_draws_positives_from_the_same_bin_of_any_episode():
    replay = TensorDictReplayBuffer(storage=LazyTensorStorage(9), sample_unit=SegmentPairs())
    for length in (4, 5):
        replay.extend(episode(length))
        batch = replay.sample(1000)
    drawn = set(zip(batch["index"].tolist(), batch["positive", "index"].tolist(), strict=True))
    groups = [(0, 4, 5), (1, 6), (2, 7), (3, 8)]
    assert drawn == {(a, b) for rows in groups for a in rows for b in rows}


def test_rcrl_loss_takes_the_bins_as_labels():
    replay = TensorDictReplayBuffer(storage=LazyTensorStorage(9), sample_unit=SegmentPairs())
    replay.extend(torch.cat([episode(4), episode(5)]))
    batch, discriminator = replay.sample(16), PairDiscriminator(8)
    bin_of_row = torch.tensor([0, 1, 2, 3, 0, 0, 1, 2, 3])
    same = bin_of_row[batch["index"], None] == bin_of_row[batch["positive", "index"]]
    scores = discriminator(batch["embedding"], batch["positive", "embedding"])
    expected = [
        ((1 - p[y]).square().mean() + p[~y].square().mean()) / 2
        for p, y in zip(scores, same, strict=True)
    ]
    loss = RCRLLoss(discriminator, reduction="none")(batch)["loss_rcrl"]
    torch.testing.assert_close(loss, torch.stack(expected))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bins": 0}, "bins must be a whole number"),
        ({"bins": 2.5}, "bins must be a whole number"),
        ({"low": 1.0}, "low < high"),
        ({"high": math.inf}, "must be finite"),
        ({"discount": 1.5}, "discount must be from 0 to 1"),
        ({"done": torch.zeros(3)}, "same shape"),
        ({"reward": torch.tensor([0.0, math.nan])}, "'reward' must be finite"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"reward": torch.zeros(2), "done": torch.zeros(2), "bins": 4, "low": 0.0, "high": 1.0}
    with pytest.raises(ValueError, match=message):
        binned_returns(**good | change)


def test_torchrl_s_trailing_dimension_gets_a_warning():
    with pytest.warns(UserWarning, match="squeeze"):
        binned_returns(torch.ones(5, 1), torch.zeros(5, 1), bins=4, low=0, high=5)


def test_time_first():
    reward = torch.tensor([[0.0, 4.0], [0.0, 0.0], [4.0, 2.0]])
    done = torch.tensor([[0, 1], [0, 0], [0, 0]]).bool()
    labels = binned_returns(reward, done, bins=8, low=0, high=8, discount=0.5, time_dim=0)
    assert labels.tolist() == [[1, 4], [2, 1], [4, 2]]
