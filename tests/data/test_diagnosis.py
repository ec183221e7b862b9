import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rcrl_modules import diagnose_pairs
from rcrl_modules.data.diagnosis import auc, chance_warning, self_pair_warning

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
IDS = torch.arange(400) // 4


def dot(x, y):
    return x @ y.T


@given(*[st.lists(st.integers(0, 4), min_size=1, max_size=9)] * 2)
def test_auc_counts_wins_and_half_the_ties(positive, negative):
    wins = [(p > n) + (p == n) / 2 for p in positive for n in negative]
    assert auc(torch.tensor(positive), torch.tensor(negative)) == pytest.approx(
        sum(wins) / len(wins)
    )


def test_lengths_of_segments_that_lie_apart():
    assert diagnose_pairs(torch.tensor([[7, 2, 7, 7], [2, 7, 7, -1]])) == {
        "self_pair_share": 3 / 8,
        "segment_length": 8 / 3,
        "longest_segment": 5,
    }


@pytest.mark.parametrize(
    ("id_shape", "rows"), [((400,), (400,)), ((50, 8), (400,)), ((50, 8, 1), (50, 8))]
)
def test_embeddings_that_name_their_segment_separate_perfectly(id_shape, rows):
    found = diagnose_pairs(IDS.view(id_shape), 3 * torch.eye(100)[IDS].view(*rows, 100), dot)
    assert (found["cosine_positive"], found["cosine_negative"]) == (1, 0)
    assert found["discriminator_auc"] == 1


def test_knowing_a_step_from_itself_is_still_chance():
    with pytest.warns(UserWarning, match=r"at chance \(AUC 0.50\)\. .* lower threshold") as caught:
        found = diagnose_pairs(IDS, torch.eye(400), dot)
    assert (found["cosine_positive"], found["discriminator_auc"]) == (0, 0.5)
    assert [warning.filename for warning in caught] == [__file__]
    diagnose_pairs(IDS, torch.eye(400), dot, updates=1999)
    with pytest.warns(UserWarning, match="after 2,000 updates"):
        diagnose_pairs(IDS, torch.eye(400), dot, updates=2000)


@pytest.mark.parametrize(
    ("ids", "message"),
    [([0, 1, 2, 3], "100% of positives .* Raise threshold"), ([5, 5, 5, 5], "no negatives")],
)
def test_ids_that_leave_nothing_to_learn(ids, message):
    with pytest.warns(UserWarning, match=message) as caught:
        found = diagnose_pairs(torch.tensor(ids), torch.eye(4), dot)
    assert len(caught) == 1
    assert math.isnan(found["discriminator_auc"])


def test_the_limits_and_the_callers_names_for_settings():
    assert self_pair_warning(0.6) is None
    assert "Raise aux.threshold above" in self_pair_warning(0.61, threshold="aux.threshold")
    assert chance_warning(0.55, 5000) is None
    assert chance_warning(0.54, 5000, threshold="cut", strengthen="Push").endswith(
        "5,000 updates. Push, or lower cut for shorter segments."
    )


def test_a_diagnosis_leaves_the_global_generator_alone():
    embeddings = torch.randn(400, 8)
    before = torch.get_rng_state()
    diagnose_pairs(IDS, embeddings, dot, updates=0)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((IDS.float(),), "integer ids"),
        ((IDS[:0],), "empty"),
        ((IDS, None, dot), "needs 'embeddings'"),
        ((IDS.view(50, 8), torch.ones(8, 50, 2)), r"each of the \[50, 8\] ids; got \[8, 50, 2\]"),
        ((IDS, torch.full((400, 2), math.nan)), "'embeddings' must be finite"),
        ((IDS, torch.ones(400, 2), torch.cosine_similarity), "must score all pairs"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        diagnose_pairs(*arguments)
