"""RCRL beside TorchRL's own losses, sampler and trainer."""

import subprocess
import sys

import torch
from tensordict.nn import NormalParamExtractor
from tensordict.nn import TensorDictModule as Mod
from tensordict.nn import TensorDictSequential as Seq
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, PrioritizedSampler, TensorDictReplayBuffer
from torchrl.envs import GymEnv
from torchrl.modules import MLP, ProbabilisticActor, QValueModule, TanhNormal, ValueOperator
from torchrl.objectives import DQNLoss, SACLoss, SoftUpdate
from torchrl.trainers import ReplayBufferTrainer, Trainer

from commands import ENVIRONMENT, command
from fakes import needs_extension
from rcrl_modules import JointLoss, PairDiscriminator, RCRLLoss, SegmentCounter, SegmentPairs


def encoder_and_rcrl(states, actions, pairing):
    encoder = Mod(MLP(states, 16, num_cells=[32]), ["observation"], ["features"])
    join = Mod(lambda s, a: torch.cat([s, a], -1), ["features", "action"], ["embedding"])
    return encoder, RCRLLoss(
        PairDiscriminator(16 + actions, 64), Seq(encoder, join), pairing=pairing
    )


def mean_loss(rcrl, replay):
    return rcrl(replay.sample(512))["loss_rcrl"].item()


def test_beside_sac_with_negative_rewards():
    env = GymEnv("Pendulum-v1").append_transform(SegmentCounter(threshold=20.0))
    env.set_seed(0)
    encoder, rcrl = encoder_and_rcrl(3, 1, "triplet")
    head = torch.nn.Sequential(MLP(16, 2, num_cells=[32]), NormalParamExtractor())
    actor = ProbabilisticActor(
        Seq(encoder, Mod(head, ["features"], ["loc", "scale"])),
        in_keys=["loc", "scale"],
        spec=env.action_spec,
        distribution_class=TanhNormal,
    )
    sac = SACLoss(actor, ValueOperator(MLP(4, 1, num_cells=[32]), ["observation", "action"]))
    target, loss = SoftUpdate(sac, tau=0.01), JointLoss(sac, {"rcrl": rcrl})
    replay = TensorDictReplayBuffer(storage=LazyTensorStorage(600), sample_unit=SegmentPairs(True))
    steps = env.rollout(600, break_when_any_done=False)
    assert steps["next", "reward"].max() < 0
    assert 3 < len(steps) / len(steps["segment_id"].unique()) < 20
    replay.extend(steps)
    optimizer, before = torch.optim.Adam(loss.parameters(), lr=3e-3), mean_loss(rcrl, replay)
    for _ in range(80):
        out = loss(replay.sample(64))
        optimizer.zero_grad()
        sum(value for key, value in out.items() if key.startswith("loss")).backward()
        optimizer.step(), target.step()
    assert set(out.keys()) == set(loss.out_keys) >= {"loss_actor", "loss_qvalue", "loss_rcrl"}
    assert mean_loss(rcrl, replay) < min(0.15, 0.7 * before)


@needs_extension
def test_under_the_stock_trainer_with_the_stock_prioritized_sampler():
    env = GymEnv("CartPole-v1").append_transform(SegmentCounter(threshold=4.0))
    env.set_seed(0)
    encoder, rcrl = encoder_and_rcrl(4, 2, "all_pairs")
    head = Mod(torch.nn.Linear(16, 2), ["features"], ["action_value"])
    policy = Seq(encoder, head, QValueModule(spec=env.action_spec))
    dqn = DQNLoss(policy, action_space=env.action_spec)
    target, loss = SoftUpdate(dqn, tau=0.01), JointLoss(dqn, {"rcrl": rcrl})
    replay = TensorDictReplayBuffer(
        storage=LazyTensorStorage(300),
        sampler=PrioritizedSampler(300, alpha=0.7, beta=0.5),
        sample_unit=SegmentPairs(),
        generator=torch.Generator().manual_seed(0),
    )
    trainer = Trainer(
        collector=Collector(env, frames_per_batch=100, total_frames=500),
        total_frames=500,
        frame_skip=1,
        optim_steps_per_batch=30,
        loss_module=loss,
        optimizer=torch.optim.Adam(loss.parameters(), lr=3e-3),
        progress_bar=False,
    )
    ReplayBufferTrainer(replay, batch_size=64).register(trainer)
    trainer.register_op("post_optim", target.step)
    trainer.train()
    assert mean_loss(rcrl, replay) < 0.2
    assert len(replay.sample(512)["priority_weight"].unique()) > 50  # "td_error" got through.


def test_a_recipe_needs_neither_the_cpp_extension_nor_torchvision(tmp_path):
    _, path, *arguments = command(
        "rcrl_rainbow_atari", "preset=smoke", "env_steps=420", f"run_dir={tmp_path}"
    )
    program = (
        "import runpy, sys; sys.modules.update({'torchrl._torchrl': None, 'torchvision': None}); "
        f"runpy.run_path({path!r}, run_name='__main__')"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, env=ENVIRONMENT
    )
    assert "Final return" in result.stdout, result.stderr
