"""RCRL in a plain PyTorch loop: tensors only, with time first as in most PPO code.

Agents walk along a ring and are paid each time they enter a new stretch of it. They observe their
position among 30 channels of noise. RCRL alone teaches the encoder to ignore the noise.
"""

import torch
from torch import nn

import rcrl_modules as rcrl


def rollout(agent_steps=64, envs=64, stretches=8):
    """Observations [T, N, 32], and rewards and done flags [T, N]."""
    position = stretches * torch.rand(envs) + 0.3 * torch.rand(agent_steps + 1, envs).cumsum(0)
    reward = position.floor().diff(dim=0)
    angle = position[:-1, :, None] * 2 * torch.pi / stretches
    observation = torch.cat([angle.sin(), angle.cos(), torch.randn(agent_steps, envs, 30)], -1)
    return observation, reward, torch.zeros_like(reward, dtype=torch.bool)


torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 16))
discriminator = rcrl.PairDiscriminator(16, hidden_features=64)
optimizer = torch.optim.Adam([*encoder.parameters(), *discriminator.parameters()], lr=3e-3)


def report(updates):
    """Measures on fresh steps. It would warn if the segments left nothing to learn."""
    observation, reward, done = rollout()
    ids = rcrl.segment_ids(reward, done, time_dim=0)
    found = rcrl.diagnose_pairs(ids, encoder(observation), discriminator, updates=updates)
    print(
        f"{updates:3} updates: AUC {found['discriminator_auc']:.2f} (chance is 0.50), "
        f"{found['segment_length']:.1f} steps a segment, {found['self_pair_share']:.0%} self-pairs"
    )


report(updates=0)
for _ in range(10):
    observation, reward, done = rollout()
    ids = rcrl.segment_ids(reward, done, time_dim=0).flatten()
    observation = observation.flatten(0, 1)
    for anchors in torch.randperm(len(ids)).split(128):
        positives = rcrl.draw_positives(ids, anchors)
        x, y = encoder(observation[anchors]), encoder(observation[positives])
        loss = discriminator.contrastive_loss(x, y, ids[anchors], ids[positives]).mean()
        optimizer.zero_grad()
        loss.backward()  # In an agent, add your RL loss first.
        optimizer.step()
report(updates=320)
