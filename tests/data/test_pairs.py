import multiprocessing
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict
from torchrl.collectors import MultiSyncCollector
from torchrl.data import (
    LazyMemmapStorage,
    LazyTensorStorage,
    ListStorage,
    PrioritizedSampler,
    PrioritizedSliceSampler,
    TensorDictMaxValueWriter,
    TensorDictPrioritizedReplayBuffer,
    TensorDictReplayBuffer,
)

from fakes import counted, needs_extension
from rcrl_modules import SegmentPairs
from rcrl_modules.data.priorities import ProportionalSampler
from rcrl_modules.data.segment_index import SegmentIndex


def rows(ids):
    ids = torch.as_tensor(ids)
    return TensorDict(segment_id=ids[..., None], value=torch.rand(ids.shape), batch_size=ids.shape)


def buffer(capacity, unit=None, storage=LazyTensorStorage, **arguments):
    return TensorDictReplayBuffer(
        storage=storage(capacity), sample_unit=unit or SegmentPairs(), **arguments
    )


def assert_all_and_only_true_pairs(replay, draws=3000):
    ids = replay.storage[:]["segment_id"].flatten().tolist()
    expected = {(a, b) for a in range(len(ids)) for b in range(len(ids)) if ids[a] == ids[b]}
    batch = replay.sample(draws)
    drawn = zip(batch["index"].tolist(), batch["positive", "index"].tolist(), strict=True)
    assert set(drawn) == expected
    stored = replay.storage[batch["positive", "index"]]
    assert torch.equal(batch["positive", "value"], stored["value"])


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=8), min_size=1, max_size=12))
def test_pairs_are_exactly_those_of_a_segment_after_any_writes(writes):
    torch.manual_seed(0)
    replay = buffer(8)
    for ids in writes:
        replay.extend(rows([(id_ << 40) - 7 for id_ in ids]))
        assert_all_and_only_true_pairs(replay)


@pytest.mark.parametrize("storage", [LazyTensorStorage, LazyMemmapStorage])
def test_environments_that_write_in_turn_around_the_ring(storage):
    replay = buffer(10, storage=storage)
    for t in range(14):  # Segments of 1, 3 and 6 steps: open, half overwritten, across the seam.
        for id_ in (t, 100 + t // 3, 200 + t // 6):
            replay.add(rows(id_))
        assert_all_and_only_true_pairs(replay)


def test_a_storage_with_one_column_per_environment():
    replay = TensorDictReplayBuffer(
        storage=LazyTensorStorage(12, ndim=2), sample_unit=SegmentPairs(negatives=True)
    )
    for start in range(0, 12, 4):
        steps = torch.arange(start, start + 4)
        replay.extend(rows(torch.stack([steps // 3, 100 + steps // 5])))
        batch = replay.sample(500)
        assert torch.equal(batch["segment_id"], batch["positive", "segment_id"])
        assert len(batch["positive", "value"].unique()) == len(replay)
        stored = replay.storage[batch["negative", "index"].unbind(-1)]
        assert torch.equal(stored["value"], batch["negative", "value"])


def test_positives_are_uniform_in_the_segment_and_negatives_in_the_buffer():
    replay = buffer(100, SegmentPairs(negatives=True))
    replay.extend(rows([7, 1, 7, 7, 7]))
    batch = replay.sample(40_000)
    positives = batch["positive", "index"][batch["index"] == 0]
    assert (positives.bincount() / len(positives)).tolist() == pytest.approx(
        [0.25, 0, 0.25, 0.25, 0.25], abs=0.02
    )
    negatives = batch["negative", "index"]
    assert (negatives.bincount() / len(batch)).tolist() == pytest.approx([0.2] * 5, abs=0.01)
    assert (negatives == batch["index"]).float().mean() == pytest.approx(0.2, abs=0.01)


def test_writes_that_bypass_the_writer_are_seen(tmp_path):
    replay, other = buffer(8), buffer(8)
    replay.extend(rows([0, 0, 1, 1, 2, 2]))
    assert_all_and_only_true_pairs(replay)
    replay[torch.tensor([1])] = rows([2])
    assert_all_and_only_true_pairs(replay)
    for ids in ([3, 3, 3, 4, 4, 4, 4], [4, 5, 5]):  # The second write wraps.
        other.extend(rows(ids))
    other.dumps(tmp_path)
    replay.loads(tmp_path)
    replay.extend(rows([5]))
    assert_all_and_only_true_pairs(replay)
    replay.empty()
    replay.extend(rows([9, 4]))
    assert_all_and_only_true_pairs(replay)


def test_a_writer_that_turns_rows_down():
    replay = buffer(4, writer=TensorDictMaxValueWriter(rank_key="value"))
    for _ in range(10):
        replay.extend(rows(torch.randint(2, (3,))))
        assert_all_and_only_true_pairs(replay)


def test_an_assignment_is_seen_behind_a_write_that_was_turned_down():
    replay = buffer(4, writer=TensorDictMaxValueWriter(rank_key="value"))
    replay.extend(rows([0, 0, 1, 1]))
    replay.sample(1)
    replay[torch.tensor([0])] = rows([1])
    replay.extend(rows([5, 5]).set("value", -torch.ones(2)))
    assert_all_and_only_true_pairs(replay)


def test_rows_written_by_other_processes_are_seen():
    replay = buffer(30, shared=True)
    replay.extend(counted().rollout(30, break_when_any_done=False))
    replay.sample(1)  # The workers are sent a storage that already has an index.
    collector = MultiSyncCollector(
        [counted] * 2, frames_per_batch=12, total_frames=96, replay_buffer=replay
    )
    for _ in collector:
        batch = replay.sample(1000)
        assert torch.equal(batch["segment_id"], batch["positive", "segment_id"])
        assert len(batch["positive", "index"].unique()) == len(replay)
    collector.shutdown()
    assert replay.write_count >= 30 + 96


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_rows_written_by_a_forked_process_are_seen():
    replay = buffer(8, storage=LazyMemmapStorage, shared=True)
    replay.extend(rows([0, 0, 1, 1, 2, 2]))
    replay.sample(1)
    child = multiprocessing.get_context("fork").Process(
        target=replay.extend, args=[rows([2, 1, 1])]
    )
    child.start(), child.join()
    assert replay[:]["segment_id"].flatten().tolist() == [1, 0, 1, 1, 2, 2, 2, 1]
    assert_all_and_only_true_pairs(replay)


def test_the_buffers_transforms_reach_the_partners():
    replay = buffer(8, SegmentPairs(negatives=True))
    replay.append_transform(lambda data: data.set("value", data["value"] + 10))
    replay.extend(rows([0, 0, 1]))
    batch = replay.sample(20)
    for value in (batch["value"], batch["positive", "value"], batch["negative", "value"]):
        assert ((value >= 10) & (value <= 11)).all()


def test_pairs_leave_the_global_generator_alone_and_follow_its_seed():
    def draw(unit):
        replay = TensorDictReplayBuffer(storage=LazyTensorStorage(50), sample_unit=unit)
        replay.extend(rows(torch.arange(50) // 10))
        torch.manual_seed(1)
        return [replay.sample(16) for _ in range(2)][-1]

    plain, paired, again = draw(None), draw(SegmentPairs(True)), draw(SegmentPairs(True))
    assert torch.equal(plain["index"], paired["index"])
    assert torch.equal(paired["positive", "index"], again["positive", "index"])


def test_a_pickled_unit_draws_the_same_pairs():
    unit, data = SegmentPairs(), rows(torch.arange(50) // 10)
    replay = buffer(50, unit)
    replay.extend(data)
    replay.sample(5)
    copy, anchors = pickle.loads(pickle.dumps(unit)), torch.arange(50)
    first, second = (u.expand(anchors, {}, replay.storage)[1] for u in (unit, copy))
    assert torch.equal(first["positive", "index"], second["positive", "index"])


def test_a_write_and_a_draw_touch_no_more_rows_in_a_larger_buffer(monkeypatch):
    replay = buffer(100_000)
    replay.extend(rows(torch.arange(100_000) // 10))
    replay.sample(4)
    listed, append = [], SegmentIndex._append
    monkeypatch.setattr(SegmentIndex, "_append", lambda s, r: (listed.append(len(r)), append(s, r)))
    monkeypatch.setattr("rcrl_modules.data.buffer_internals.StorageWatcher._stored_ids", None)
    replay.extend(rows([9_999]))
    replay.sample(4)
    assert listed == [9 + 11]  # What is left of the oldest segment, and the newest one.


@needs_extension
def test_the_stock_prioritized_sampler_reprioritises_anchors_only():
    replay = buffer(4, sampler=PrioritizedSampler(4, alpha=1.0, beta=1.0, eps=0))
    replay.extend(rows([0, 0, 0, 0]))
    batch = replay.sample(200)
    batch = batch[batch["index"] == 2]
    assert len(batch["positive", "index"].unique()) == 4
    replay.update_tensordict_priority(batch.set("td_error", torch.full(batch.shape, 97.0)))
    assert (replay.sample(5000)["index"] == 2).float().mean() == pytest.approx(0.97, abs=0.015)


def prioritized(kind, capacity):
    """In-batch pairs, with both exponents at 1."""
    options = {"storage": LazyTensorStorage(capacity), "sample_unit": SegmentPairs(in_batch=True)}
    if kind == "ours":
        sampler = ProportionalSampler(capacity, alpha=1.0, beta=1.0, device=torch.device("cpu"))
        return TensorDictReplayBuffer(sampler=sampler, **options)
    return TensorDictPrioritizedReplayBuffer(
        alpha=1.0, beta=1.0, eps=0, sync=kind == "stock", **options
    )


KINDS = ["ours", *(pytest.param(k, marks=needs_extension) for k in ("stock", "stock_unsynced"))]


@pytest.mark.parametrize("kind", KINDS)
def test_in_batch_weights_undo_the_bias_of_both_halves(kind):
    replay = prioritized(kind, 5)
    replay.extend(rows([0, 1, 0, 1, 2]))
    replay.sample(2)  # An unsynced buffer gives rows their first priority here.
    replay.update_priority(torch.arange(5), torch.tensor([1.0, 2.0, 7.0, 4.0, 6.0]))
    anchors, positives = replay.sample(40_000).chunk(2)
    assert torch.equal(anchors["segment_id"], positives["segment_id"])
    for half, mass in ((anchors, [1.0, 2, 7, 4, 6]), (positives, [4.0, 3, 4, 3, 6])):
        mass = torch.tensor(mass)
        assert half["index"].bincount() / len(half) == pytest.approx(mass / 20, abs=0.01)
        torch.testing.assert_close(half["priority_weight"], 1 / mass[half["index"]])


@pytest.mark.parametrize("kind", KINDS)
def test_an_in_batch_sample_of_one(kind):
    replay = prioritized(kind, 2)
    replay.extend(rows([0, 0]))
    replay.sample(1)
    replay.update_priority(torch.arange(2), torch.tensor([1.0, 3.0]))
    batch = replay.sample(1)
    assert batch["priority_weight"].tolist() == pytest.approx([[1, 1 / 3][batch["index"][0]], 0.5])


@needs_extension
def test_a_positive_in_a_prioritized_slice_takes_the_slices_weight():
    sampler = PrioritizedSliceSampler(6, 1.0, 1.0, eps=0, slice_len=3, traj_key="episode")
    replay = buffer(6, SegmentPairs(in_batch=True), sampler=sampler)
    replay.extend(rows([0, 0, 0, 1, 1, 1]).set("episode", torch.arange(6) // 3))
    replay.update_priority(torch.arange(6), torch.tensor([1.0, 9, 5, 4, 7, 2]))
    batch = replay.sample(60)  # Only the priority of a slice's first row decides its chance.
    expected = torch.tensor([1, 1 / 4])[batch["episode"]]
    torch.testing.assert_close(batch["priority_weight"], expected)


@pytest.mark.parametrize("length", [1, 256, 257, 513, 27_000])
def test_a_segments_mean_reads_few_rows_and_undoes_the_bias_exactly(length):
    ids = torch.tensor([0, 1]).repeat(length)  # Two environments in turn.
    mass, read = 0.01 + torch.rand(2 * length, dtype=torch.float64), []
    index, own = SegmentIndex(ids, 2 * length), torch.arange(1, 2 * length, 2)
    mean = torch.cat(
        [index.mean(lambda r: (read.append(r.shape[1]), mass[r])[1], p) for p in own.split(1000)]
    )
    assert max(read) <= 256
    # Chance times weight, over the anchors, is what uniform anchors would give a positive.
    assert (mass[own] / mean).sum().item() == pytest.approx(length, rel=1e-12)
    tolerance = 1e-12 if length <= 256 else 0.2
    torch.testing.assert_close(mean, mass[own].mean().expand(length), rtol=tolerance, atol=0)


def test_errors_name_the_cause():
    def sample(data, storage=LazyTensorStorage):
        replay = buffer(8, storage=storage)
        replay.extend(data)
        replay.sample(2)

    with pytest.raises(KeyError, match=r"'segment_id' is missing.*SegmentCounter"):
        sample(rows([0, 1]).exclude("segment_id"))
    with pytest.raises(TypeError, match="'segment_id' must hold integer ids"):
        sample(rows([0.0, 1.0]))
    with pytest.raises(ValueError, match="'segment_id' must hold one value per row"):
        sample(rows([0, 1]).set("segment_id", torch.zeros(2, 3, dtype=torch.int64)))
    with pytest.raises(TypeError, match=r"LazyTensorStorage.*got a ListStorage"):
        sample(rows([0, 1]), ListStorage)
    with pytest.raises(ValueError, match=r"reshape\(-1\), or give the storage ndim=2"):
        sample(rows([[0, 1], [2, 3]]))
