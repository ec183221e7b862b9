# @package _global_
# Canonical Rainbow (Hessel et al., 2018). model.convs=canonical gives its convolutions alone.
network: rainbow
learning_starts: 20000
updates_per_step: 0.25  # So the target's 2,000 updates are 8,000 agent steps.
replay:
  n_step: 3
model:
  convs: canonical
  hidden: 512
agent:
  lr: 6.25e-5
