from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector, MultiSyncCollector
from torchrl.data.postprocs import MultiStep
from torchrl.envs import Compose, ParallelEnv, SerialEnv, StepCounter, check_env_specs

from fakes import ScriptedEnv, counted, groups, plain_segments
from rcrl_modules import SegmentCounter, add_segment_ids, segment_ids


def expected_groups(data, threshold=0.0):
    """For a rollout [envs, T]: the rule applied to each environment, with no id shared."""
    rewards, ends = (data["next", key].squeeze(-1).tolist() for key in ("reward", "done"))
    return [
        [row * data.shape[1] + t for t in segment]
        for row in range(len(data))
        for segment in plain_segments(rewards[row], ends[row], threshold)
    ]


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [(0.0, [0, 0, 1, 2, 3, 4]), (1.0, [0, 0, 0, 1, 2, 3]), (9.0, [0, 0, 0, 0, 1, 1])],
)
def test_the_closing_step_belongs_to_its_segment(threshold, expected):
    reward = torch.tensor([0.0, 1.0, -1.0, 0.0, 2.0, 0.0])
    done = torch.tensor([0, 0, 0, 1, 0, 0]).bool()
    ids = segment_ids(reward, done, threshold=threshold)
    assert ids.dtype == torch.int64
    assert ids.tolist() == expected


@given(
    st.lists(st.tuples(st.sampled_from([0, 0, 0.25, -0.5, 3]), st.booleans()), min_size=2),
    st.sampled_from([0, 0.5, 2]),
)
def test_ids_follow_the_plain_rule_and_rows_share_none(steps, threshold):
    rewards, ends = zip(*steps, strict=True)
    reward, done = (torch.tensor(column).expand(2, 3, -1) for column in (rewards, ends))
    segments = plain_segments(rewards, ends, threshold)
    expected = [[row * len(steps) + t for t in group] for row in range(6) for group in segments]
    assert groups(segment_ids(reward, done, threshold=threshold)) == expected


def test_bad_arguments_are_named():
    done = torch.zeros(3, dtype=torch.bool)
    with pytest.raises(ValueError, match=r"'reward' and 'done'.*\[4\] and \[3\]"):
        segment_ids(torch.zeros(4), done)
    with pytest.raises(ValueError, match="'reward' must be finite; got nan"):
        segment_ids(torch.tensor([0, torch.nan, 0]), done)
    for threshold in (-1, float("nan")):
        with pytest.raises(ValueError, match="threshold must be"):
            SegmentCounter(threshold)
    with pytest.warns(UserWarning, match="trailing dimension"):
        segment_ids(torch.zeros(3, 1), done[:, None])


@pytest.mark.parametrize("threshold", [0.0, 0.7, 2.0])
def test_the_counter_follows_the_plain_rule(threshold):
    env = ScriptedEnv(11, (0.1, 0.0, -0.6, 0.3)).append_transform(SegmentCounter(threshold))
    check_env_specs(env)
    data = env.rollout(40, break_when_any_done=False)
    assert groups(data["segment_id"]) == expected_groups(data[None], threshold)


def test_a_boundary_key_closes_a_segment():
    env = ScriptedEnv(5, (0.0,), life_lost_at=1)
    expected = [[0, 1], [2, 3, 4]]
    after = add_segment_ids(env.rollout(5), boundary_keys=["life_lost"])
    assert groups(after["segment_id"]) == expected
    during = env.append_transform(SegmentCounter(boundary_keys=["life_lost"])).rollout(5)
    assert groups(during["segment_id"]) == expected


def test_the_counter_names_a_bad_reward_and_a_missing_key():
    with pytest.raises(ValueError, match="'reward' must be finite; got inf"):
        counted(rewards=(float("inf"),)).rollout(2)
    with pytest.raises(KeyError, match="'lives' is missing"):
        ScriptedEnv().append_transform(SegmentCounter(boundary_keys=["lives"])).rollout(2)


@pytest.mark.parametrize("inside", [False, True], ids=["over_the_batch", "in_each_worker"])
@pytest.mark.parametrize("batched", [SerialEnv, partial(ParallelEnv, mp_start_method="fork")])
def test_ids_are_right_and_unique_under_partial_resets(batched, inside):
    def make(length):
        env = ScriptedEnv(length, (0.5, 0.0))
        return env.append_transform(SegmentCounter(0.9)) if inside else env

    env = batched(3, [partial(make, length) for length in (4, 5, 9)])
    env = env if inside else env.append_transform(SegmentCounter(0.9))
    data = env.rollout(30, break_when_any_done=False)
    env.close()
    assert groups(data["segment_id"]) == expected_groups(data, 0.9)


def test_a_partial_reset_leaves_the_other_environments_alone():
    env = SerialEnv(2, ScriptedEnv).append_transform(SegmentCounter(5.0))
    before = env.rollout(3)[:, -1]["next"].exclude("reward")
    after = env.reset(before.clone().set("_reset", torch.tensor([[True], [False]])))
    assert (after["segment_id"] == before["segment_id"]).flatten().tolist() == [False, True]
    assert after["segment_reward"].flatten().tolist() == [0.0, 1.0]


def test_workers_with_one_seed_share_no_id_and_segments_span_batches():
    collector = MultiSyncCollector(
        [counted, counted], frames_per_batch=8, total_frames=48, cat_results="stack"
    )
    collector.set_seed(0, static_seed=True)
    data = torch.cat([batch.clone() for batch in collector], 1)
    collector.shutdown()
    assert groups(data["segment_id"]) == expected_groups(data)


def test_a_resumed_collector_reuses_no_id():
    def collector():
        env = ScriptedEnv().append_transform(Compose(StepCounter(), SegmentCounter()))
        policy = TensorDictModule(lambda t: t[0] % 2, ["t"], ["action"])
        return Collector(env, policy, frames_per_batch=10, total_frames=-1)

    first, second = collector(), collector()
    old = next(iter(first))["segment_id"].clone()
    second.load_state_dict(first.state_dict())
    new = next(iter(second))["segment_id"]
    closed = old[old != old[-1]]
    assert not torch.isin(new, closed).any()


def test_ids_added_afterwards_are_unique_across_calls():
    data = SerialEnv(2, ScriptedEnv).rollout(10, break_when_any_done=False)
    first, second = add_segment_ids(data), add_segment_ids(data)
    assert "segment_id" not in data
    assert groups(first["segment_id"]) == expected_groups(data)
    assert not torch.isin(first["segment_id"], second["segment_id"]).any()


def test_ids_added_afterwards_change_with_the_trajectory():
    data = TensorDict(
        next={"reward": torch.zeros(4, 1), "done": torch.zeros(4, 1, dtype=torch.bool)},
        collector={"traj_ids": torch.tensor([0, 0, 1, 1])},
        batch_size=4,
    )
    assert groups(add_segment_ids(data)["segment_id"]) == [[0, 1], [2, 3]]
    with pytest.raises(KeyError, match=r"\('next', 'done'\) is missing"):
        add_segment_ids(data.exclude(("next", "done")))
    with pytest.raises(ValueError, match=r"\('next', 'reward'\) must hold one value per row"):
        add_segment_ids(data.set(("next", "reward"), torch.zeros(4, 2)))


@pytest.mark.parametrize("time_dim", [0, -2])
def test_time_first_tensors(time_dim):
    reward = torch.tensor([[0.0, 1.0], [1.0, 0.0], [0.0, 0.0], [0.0, 0.0]])
    done = torch.tensor([[0, 0], [0, 0], [0, 1], [0, 0]]).bool()
    ids = segment_ids(reward, done, time_dim=time_dim)
    assert ids.view(-1).tolist() == [0, 2, 0, 3, 1, 3, 1, 4]
    with pytest.raises(ValueError, match=r"time_dim must be a dimension of shape \[4, 2\]; got 2"):
        segment_ids(reward, done, time_dim=2)


def collected(**arguments):
    """[2, 12], from episodes of 5 and 7 steps."""
    env = SerialEnv(2, [partial(ScriptedEnv, n, life_lost_at=1) for n in (5, 7)])
    return next(iter(Collector(env, frames_per_batch=24, total_frames=24, **arguments)))


def test_time_first_data_by_name_or_by_argument():
    data = collected()
    named = data.transpose(0, 1)
    unnamed = TensorDict(named.to_dict(), batch_size=named.shape)
    for labelled in (add_segment_ids(named), add_segment_ids(unnamed, time_dim=0)):
        assert groups(labelled["segment_id"].transpose(0, 1)) == expected_groups(data)
    for misread in (unnamed, unnamed.reshape(-1)):
        with pytest.raises(ValueError, match=r"different environments.*time_dim"):
            add_segment_ids(misread)
    with pytest.warns(UserWarning, match="every step stands alone"):
        add_segment_ids(unnamed[:, :1])


def test_after_multi_step_each_reward_closes_one_segment():
    plain, summed = collected(), collected(postproc=MultiStep(gamma=0.9, n_steps=3))
    assert groups(add_segment_ids(summed)["segment_id"]) == expected_groups(plain)
    with pytest.raises(ValueError, match="MultiStep has moved the flag 'life_lost'"):
        add_segment_ids(summed, boundary_keys="life_lost")
    with pytest.raises(ValueError, match=r"MultiStep's \('next', 'original_reward'\) is missing"):
        add_segment_ids(summed.exclude(("next", "original_reward")))
