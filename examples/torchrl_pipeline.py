"""Adds RCRL to a stock TorchRL DQN. The marked lines are all that it takes.

A segment closes once its rewards sum to more than `threshold`, so with dense rewards set that to a
few steps' worth. The environment needs `pip install gymnasium`.
"""

import torch
from tensordict.nn import TensorDictModule as Mod
from tensordict.nn import TensorDictSequential as Seq
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.envs import GymEnv
from torchrl.modules import MLP, EGreedyModule, QValueModule
from torchrl.objectives import DQNLoss, SoftUpdate

import rcrl_modules as rcrl  # RCRL

torch.manual_seed(0)
env = GymEnv("CartPole-v1")
env.set_seed(0)
env = env.append_transform(rcrl.SegmentCounter(threshold=4.0))  # RCRL
encoder = Mod(MLP(4, 64, num_cells=[64], activate_last_layer=True), ["observation"], ["features"])
head = Mod(torch.nn.Linear(64, 2), ["features"], ["action_value"])
policy = Seq(encoder, head, QValueModule(spec=env.action_spec))
explorer = Seq(policy, EGreedyModule(env.action_spec, eps_init=0.3))
replay = TensorDictReplayBuffer(
    storage=LazyTensorStorage(10_000),
    sample_unit=rcrl.SegmentPairs(),  # RCRL
)

loss = DQNLoss(policy, action_space=env.action_spec)
target = SoftUpdate(loss, tau=0.01)
join = Mod(lambda s, a: torch.cat([s, a], -1), ["features", "action"], ["embedding"])  # RCRL
aux = rcrl.RCRLLoss(rcrl.PairDiscriminator(64 + 2), Seq(encoder, join))  # RCRL
loss = rcrl.JointLoss(loss, {"rcrl": aux})  # RCRL
optimizer = torch.optim.Adam(loss.parameters(), lr=1e-3)

collector = Collector(
    env, explorer, frames_per_batch=100, total_frames=2_000, auto_register_policy_transforms=False
)
for steps in collector:
    replay.extend(steps.exclude("features"))
    for _ in range(10):
        out = loss(replay.sample(64))
        optimizer.zero_grad()
        sum(value for key, value in out.items() if key.startswith("loss")).backward()
        optimizer.step()
        target.step()
print(f"DQN loss {out['loss']:.3f}")
print(f"RCRL loss {out['loss_rcrl']:.3f}; chance is 0.25")  # RCRL
