import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rcrl_modules import draw_positives


@given(st.lists(st.integers(-2, 2), min_size=1, max_size=8))
def test_all_and_only_the_pairs_of_a_segment_are_drawn(labels):
    ids = torch.tensor(labels) + 2**62  # Neighbours that a float cannot tell apart.
    anchors = torch.arange(len(ids)).repeat(200)
    positives = draw_positives(ids, anchors, generator=torch.Generator().manual_seed(0))
    assert set(zip(anchors.tolist(), positives.tolist(), strict=True)) == {
        (a, b) for a, x in enumerate(labels) for b, y in enumerate(labels) if x == y
    }


def test_positives_are_uniform_and_take_the_shape_of_the_anchors():
    positives = draw_positives(torch.tensor([7, 1, 7, 7, 7]), torch.zeros(100, 100).long())
    assert positives.shape == (100, 100)
    shares = positives.flatten().bincount() / 10_000
    assert shares.tolist() == pytest.approx([0.25, 0, 0.25, 0.25, 0.25], abs=0.02)


def test_rows_count_through_the_flattened_ids():
    ids = torch.tensor([[0, 0, 0], [1, 1, 1]]).T  # Time first: the environments alternate.
    assert (draw_positives(ids) % 2).tolist() == [0, 1, 0, 1, 0, 1]


def test_a_given_generator_is_the_only_source():
    ids, before = torch.zeros(50).long(), torch.get_rng_state()
    a, b, c = (draw_positives(ids, generator=torch.Generator().manual_seed(s)) for s in (1, 1, 2))
    assert a.tolist() == b.tolist() != c.tolist()
    assert torch.equal(torch.get_rng_state(), before)


def test_float_ids_and_masks_are_refused():
    with pytest.raises(TypeError, match="'ids' must hold integer ids"):
        draw_positives(torch.zeros(3))
    with pytest.raises(TypeError, match="'anchors' must hold row numbers"):
        draw_positives(torch.arange(3), torch.tensor([True, False, True]))
