import pytest
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

from rcrl_modules.data.priorities import ProportionalSampler


def prioritized(capacity, rows):
    sampler = ProportionalSampler(capacity, alpha=0.5, beta=0.4, device=torch.device("cpu"))
    replay = TensorDictReplayBuffer(storage=LazyTensorStorage(capacity), sampler=sampler)
    replay.extend(TensorDict(x=torch.zeros(rows), batch_size=rows))
    return replay


def test_frequencies_and_weights_across_blocks():
    replay = prioritized(2000, 700)
    heavy = torch.tensor([0, 255, 256, 699])
    replay.update_priority(heavy, torch.tensor([100.0, 200.0, 300.0, 104.0]) ** 2)
    index, weight = zip(
        *((b["index"], b["priority_weight"]) for b in (replay.sample(100) for _ in range(300))),
        strict=True,
    )
    index, weight = torch.cat(index), torch.cat(weight)
    mass = torch.ones(700).index_put((heavy,), torch.tensor([100.0, 200.0, 300.0, 104.0]))
    counts = index.bincount()
    assert len(counts) == 700
    assert counts.min() > 0
    assert counts / len(index) == pytest.approx(mass / 1400, abs=0.002)
    torch.testing.assert_close(weight, mass[index] ** -0.4)


def test_new_rows_get_the_largest_priority_so_far():
    replay = prioritized(3, 3)
    replay.update_priority(torch.arange(3), torch.tensor([4.0, 81.0, 16.0]))
    replay.update_priority(torch.tensor([1]), torch.tensor([1.0]))
    replay.add(TensorDict(x=torch.tensor(0.0)))
    assert replay.sampler.mass(torch.arange(3)).tolist() == [9.0, 1.0, 4.0]


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_non_finite_priority_is_refused_and_changes_nothing(bad):
    replay = prioritized(3, 3)
    with pytest.raises(ValueError, match="'priority' must be finite"):
        replay.update_priority(torch.arange(2), torch.tensor([4.0, bad]))
    assert replay.sampler.mass(torch.arange(3)).tolist() == [1.0, 1.0, 1.0]


def test_zero_priorities_leave_finite_weights():
    replay = prioritized(3, 3)
    replay.update_priority(torch.arange(3), torch.zeros(3))
    batch = replay.sample(30)
    assert set(batch["index"].tolist()) == {0, 1, 2}
    assert batch["priority_weight"].isfinite().all()


def test_draws_follow_the_global_seed_and_survive_a_dump(tmp_path):
    original, loaded = prioritized(600, 300), prioritized(600, 300)
    original.update_priority(torch.arange(300), torch.rand(300))
    original.dumps(tmp_path)
    loaded.loads(tmp_path)
    draws = []
    for replay in (original, loaded):
        torch.manual_seed(5)
        draws.append(replay.sample(64)["index"])
    assert torch.equal(*draws)
