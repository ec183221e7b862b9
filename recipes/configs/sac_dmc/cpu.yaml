# @package _global_
# Smaller images and networks, for 100k environment steps on one CPU core.
# To change a value here, add the old one to rcrl_recipes/earlier_defaults.py.
env_steps: 100000
checkpoint_every: 10000
learning_starts: 500
shift: 2
eval:
  episodes: 5
replay:
  n_step: ${at_most:${learning_starts},3}  # The first update needs one whole return.
aux:
  gradient_ratio: 0.3
  pairing: ${if_odd:${agent.batch_size},all_pairs,in_batch}  # in_batch needs an even batch.
env:
  frame_stack: 2
  fast_render: true
  antialias: true
model:
  image_size: 48
  conv_strides: [2, 2, 1]
  conv_channels: 16
  frame_differences: true
  hidden: 256
agent:
  batch_size: 256
  discount: 0.98
  critic_tau: 0.02
