"""A partner row is what the buffer would give for that row, whatever the buffer is made of."""

import copy
import pickle
import random
from functools import partial

import pytest
import torch
from tensordict import NonTensorStack, TensorDict
from torchrl.data import LazyMemmapStorage, LazyTensorStorage, TensorDictReplayBuffer
from torchrl.data import replay_buffers as stock
from torchrl.envs.transforms import CatFrames, NextStateReconstructor, RewardScaling

from fakes import HAS_EXTENSION
from rcrl_modules import SegmentPairs

SEEDS = 1  # For each sampler and pairing. Raise it after a change of TorchRL's version.
CAPACITY, EPISODE, BATCH = 48, 6, 8
SLICES = {"slice_len": 4, "traj_key": "episode"}
SAMPLERS = {
    "random": stock.RandomSampler,
    "without_replacement": stock.SamplerWithoutReplacement,
    "in_order": partial(stock.SamplerWithoutReplacement, shuffle=False),
    "consuming": partial(stock.ConsumingSampler, 50),
    "staleness": stock.StalenessAwareSampler,
    "prompt_group": partial(stock.PromptGroupSampler, num_groups=2, group_key="episode"),
    "slice": partial(stock.SliceSampler, **SLICES),
    "padded_slice": partial(
        stock.SliceSampler, slice_len=8, traj_key="episode", strict_length=False, pad_output=True
    ),
    "batch_time_slice": partial(stock.SliceSampler, **SLICES, output_layout="batch_time"),
    "slice_without_replacement": partial(stock.SliceSamplerWithoutReplacement, **SLICES),
    "streaming_slice": partial(stock.StreamingSliceSampler, **SLICES),
}
if HAS_EXTENSION:
    SAMPLERS["prioritized"] = partial(stock.PrioritizedSampler, CAPACITY, 0.7, 0.5)
    SAMPLERS["prioritized_slice"] = partial(
        stock.PrioritizedSliceSampler, CAPACITY, 0.7, 0.5, **SLICES
    )
ONE_DIMENSIONAL = {"consuming", "staleness", "prompt_group", "streaming_slice"}


def steps(t):
    """Each value follows from the step's number, which makes this the right answer for any row."""
    last = (t % EPISODE == EPISODE - 1)[..., None]
    lost = (t // EPISODE % 2 == 0)[..., None]
    names = [f"step {number}" for number in t.flatten().tolist()]
    return TensorDict(
        t=t,
        name=NonTensorStack(*names).reshape(t.shape),
        episode=t // EPISODE,
        segment_id=(t // 3)[..., None],
        policy_version=-(t % 5),
        is_init=(t % EPISODE == 0)[..., None],
        agents=TensorDict(x=torch.stack([t, -t], -1), batch_size=(*t.shape, 2)),
        next={
            "reward": t[..., None].float(),
            "done": last,
            "terminated": last & lost,
            "truncated": last & ~lost,
        },
        batch_size=t.shape,
    )


def add_one(data):
    return data.set(("next", "reward"), data["next", "reward"] + 1)


class Case:
    """One buffer, with its options drawn from a seed."""

    def __init__(self, sampler, pairing, seed):
        choose = random.Random(f"{sampler} {pairing} {seed}").choice
        self.sampler, self.pairing, self.written = sampler, pairing, 0
        self.ndim = 1 if sampler in ONE_DIMENSIONAL else choose([1, 2])
        self.transform, self.collate, self.generations = (choose([False, True]) for _ in range(3))
        # One sampler refuses a prefetching thread; the other would draw global numbers in it.
        self.prefetch = None if sampler in ("consuming", "staleness") else choose([None, None, 1])
        self.way = choose(["pickle", "deepcopy", "state_dict", "dumps"])
        # TorchRL itself pickles neither a shared buffer nor a temporary memmap, and loses
        # strings in a memmap and in a state_dict.
        loads = self.way in ("state_dict", "dumps")
        self.shared = loads and not self.prefetch and choose([False, True])
        memmap = self.way != "pickle" and choose([False, True])
        self.storage = LazyMemmapStorage if memmap else LazyTensorStorage
        self.strings = not memmap and self.way != "state_dict"

    def build(self):
        transform = RewardScaling(0.0, 2.0, [("next", "reward")])
        return TensorDictReplayBuffer(
            storage=self.storage(CAPACITY, ndim=self.ndim),
            sampler=SAMPLERS[self.sampler](),
            writer=stock.TensorDictRoundRobinWriter(track_generations=self.generations),
            sample_unit=SegmentPairs(
                self.pairing == "triplet", in_batch=self.pairing == "in_batch"
            ),
            transform=transform if self.transform else None,
            collate_fn=add_one if self.collate else None,
            prefetch=self.prefetch,
            shared=self.shared,
            batch_size=BATCH,
            generator=torch.Generator().manual_seed(0),
        )

    def write(self, replay):
        replay.synchronize()
        t = self.written + torch.arange(36)
        self.written += 36
        data = steps(t if self.ndim == 1 else t.view(2, -1))
        replay.extend(data if self.strings else data.exclude("name", "agents"))

    def expected(self, t):
        data = steps(t) if self.strings else steps(t).exclude("name", "agents")
        reward = (data["next", "reward"] + self.collate) * (2 if self.transform else 1)
        return data.set(("next", "reward"), reward)

    def check(self, replay):
        batch = replay.sample()
        if self.pairing == "in_batch":
            anchors, partners = batch[: len(batch) // 2], [batch[len(batch) // 2 :]]
        else:
            names = ["positive", "negative"][: 1 + (self.pairing == "triplet")]
            anchors, partners = batch.exclude(*names), [batch[name] for name in names]
        assert torch.equal(anchors["t"] // 3, partners[0]["t"] // 3)
        for rows in partners:
            expected = self.expected(rows["t"])
            if self.pairing == "in_batch":
                self.add_what_the_sampler_says(expected, anchors)
            for key, value in expected.items(include_nested=True):
                if isinstance(value, torch.Tensor):
                    assert torch.equal(rows[key], value), key
            if self.strings:
                assert rows.get("name").tolist() == expected.get("name").tolist()
                assert rows["agents"].shape == expected["agents"].shape
            if not self.prefetch:  # A prefetched batch is older than the last write.
                index = rows["index"].unbind(-1) if self.ndim == 2 else rows["index"]
                assert torch.equal(replay.storage[index]["t"], rows["t"])
                if self.generations:
                    assert torch.equal(
                        rows["index_generation"], replay.writer.generations_of(index)
                    )
        return [rows["t"].tolist() for rows in (anchors, *partners)]

    def add_what_the_sampler_says(self, expected, anchors):
        if self.sampler == "staleness":
            expected["staleness"] = (expected["t"] % 5).float()
        if "slice" in self.sampler:  # Of a slice of one step.
            ends = [("next", "done"), ("next", "truncated")]
            if self.sampler == "batch_time_slice":
                ends = [stock.SliceSampler(**SLICES).slice_end_key]
            for key in ("is_init", *ends):
                expected[key] = torch.ones_like(expected["is_init"])
        if self.sampler == "padded_slice":
            expected["collector", "mask"] = anchors["collector", "mask"]

    def copied(self, replay, folder):
        if self.way == "pickle":
            return pickle.loads(pickle.dumps(replay))
        if self.way == "deepcopy":
            return copy.deepcopy(replay)
        other = self.build()
        if self.way == "state_dict":
            other.load_state_dict(copy.deepcopy(replay.state_dict()))
        else:
            replay.dumps(folder)
            other.loads(folder)
        return other


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("pairing", ["all_pairs", "triplet", "in_batch"])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_partners_are_the_buffers_rows_before_and_after_a_copy(sampler, pairing, seed, tmp_path):
    case = Case(sampler, pairing, seed)
    replay = case.build()
    for _ in range(2):  # The second write wraps.
        case.write(replay)
        case.check(replay)
    other = case.copied(replay, tmp_path)
    draws = []
    for buffer in (replay, other):
        torch.manual_seed(0)  # Some samplers ignore the buffer's generator.
        draws.append([case.check(buffer) for _ in range(2)])
    assert draws[0] == draws[1]
    case.write(other)
    case.check(other)


def plain(unit, data=None, **options):
    replay = TensorDictReplayBuffer(storage=LazyTensorStorage(12), sample_unit=unit, **options)
    replay.extend(steps(torch.arange(12)) if data is None else data)
    return replay


def test_strings_meet_each_transform_once_and_outlive_an_error():
    def shout(data):
        if failures and not failures.pop():
            raise ZeroDivisionError
        assert "positive" not in data
        return data.set("name", NonTensorStack(*(f"{n}!" for n in data.get("name").tolist())))

    replay, failures = plain(SegmentPairs()), [False, True]  # The partners pass, the anchors fail.
    replay.sample(4)
    replay.append_transform(shout)
    with pytest.raises(ZeroDivisionError):
        replay.sample(4)
    positive = replay.sample(5)["positive"]
    assert positive.get("name").tolist() == [f"step {t}!" for t in positive["t"].tolist()]
    assert "positive" not in replay[:3]


def test_buffers_that_share_a_storage_and_a_unit_keep_their_own_transforms():
    first = plain(unit := SegmentPairs())
    second = TensorDictReplayBuffer(storage=first.storage, sample_unit=unit, transform=add_one)
    for replay, added in ((first, 0), (second, 1), (first, 0)):
        positive = replay.sample(4)["positive"]
        assert torch.equal(positive["next", "reward"][:, 0], positive["t"] + float(added))


def test_pairs_that_follow_the_buffers_generator_vary_and_leave_the_anchors_alone():
    def indices(unit, key, **options):
        replay = plain(unit, generator=torch.Generator().manual_seed(3), batch_size=12, **options)
        return [tuple(replay.sample()[key].tolist()) for _ in range(4)]

    assert indices(SegmentPairs(), "index") == indices(None, "index")
    for prefetch in (None, 1):  # This sampler never draws from the generator.
        options = {"sampler": SAMPLERS["in_order"](), "prefetch": prefetch}
        assert len(set(indices(SegmentPairs(), ("positive", "index"), **options))) == 4


def test_a_given_generator_draws_one_62_bit_number_for_each_positive():
    unit = SegmentPairs(generator=torch.Generator().manual_seed(7))
    batch = plain(unit, generator=torch.Generator()).sample(9)
    noise = torch.randint(2**62, (9,), generator=torch.Generator().manual_seed(7))
    assert torch.equal(batch["positive", "t"], batch["t"] // 3 * 3 + noise % 3)


@pytest.mark.parametrize("in_batch", [False, True])
@pytest.mark.parametrize(
    "transform", [partial(CatFrames, 2, -1, ["t"]), partial(NextStateReconstructor, ["t"])]
)
def test_transforms_that_read_neighbouring_rows_are_refused(transform, in_batch):
    with pytest.raises(ValueError, match=f"{transform.func.__name__} .* on the environment"):
        plain(SegmentPairs(in_batch=in_batch), transform=transform()).sample(2)


def test_a_collate_fn_that_moves_rows_is_refused():
    with pytest.raises(ValueError, match=r"collate_fn turned \[4\] partners into \[3\]"):
        plain(SegmentPairs(), collate_fn=lambda data: data[1:]).sample(4)


def test_in_batch_refuses_a_samplers_value_that_it_cannot_tell():
    class Ranking(stock.RandomSampler):
        def sample(self, storage, batch_size):
            return torch.arange(batch_size), {"rank": torch.arange(batch_size)}

    with pytest.raises(ValueError, match="in_batch pairs cannot tell the positives' 'rank'"):
        plain(SegmentPairs(in_batch=True), sampler=Ranking()).sample(2)
