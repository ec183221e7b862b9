import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict

from rcrl_modules.data.controls import shuffle_positives
from rcrl_recipes.compose import compose_experiment

STATE_RCRL = ("preset=smoke", "obs=state", "aux=rcrl", "task=cartpole-swingup", "device=cpu")


def rows(first, ids):
    return TensorDict(row=first + torch.arange(len(ids)), segment_id=ids, batch_size=len(ids))


@given(st.integers(1, 40), st.integers(0, 99), st.booleans())
def test_a_shuffle_moves_only_the_positives_and_leaves_every_id(size, seed, in_batch):
    ids = torch.arange(size) // 2
    anchors, positives = rows(0, ids), rows(size, ids)
    batch = (
        torch.cat([anchors, positives]) if in_batch else anchors.copy().set("positive", positives)
    )
    out = shuffle_positives(batch, torch.Generator().manual_seed(seed))
    first, second = out.chunk(2) if in_batch else (out, out["positive"])
    assert first["row"].tolist() == list(range(size))
    assert sorted(second["row"].tolist()) == list(range(size, 2 * size))
    assert first["segment_id"].tolist() == second["segment_id"].tolist() == ids.tolist()


def collect(*overrides):
    experiment = compose_experiment("sac_dmc", *STATE_RCRL, "learning_starts=999", *overrides)
    for _ in range(50):  # Two episodes of 25.
        experiment.step()
    return experiment


def test_fixed_length_segments_ignore_rewards_and_end_with_the_episode():
    experiment = collect("aux.segment_length=4", "aux.threshold=0")
    ids = experiment.replay.buffer.storage[:]["segment_id"]
    assert ids.unique_consecutive(return_counts=True)[1].tolist() == ([4] * 6 + [1]) * 2
    assert experiment.method == "State RCRL with fixed-length segments"


@pytest.mark.parametrize("pairing", ["all_pairs", "triplet", "in_batch"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_shuffled_labels_are_right_only_by_chance(pairing, shuffled):
    overrides = ("aux.segment_length=5", f"aux.pairing={pairing}", f"aux.shuffle_labels={shuffled}")
    experiment = collect(*overrides)
    stored, batch = experiment.replay.buffer.storage[:], experiment.replay.sample(2000)
    anchors, positives = batch.chunk(2) if pairing == "in_batch" else (batch, batch["positive"])
    # The random actions tell the stored rows apart.
    row = (positives["action"] == stored["action"].T).int().argmax(1)
    right = (stored["segment_id"][row] == anchors["segment_id"]).float().mean().item()
    assert right == (pytest.approx(0.1, abs=0.03) if shuffled else 1)
    assert torch.equal(positives["segment_id"], anchors["segment_id"])
    assert ("shuffled labels" in experiment.method) == shuffled
