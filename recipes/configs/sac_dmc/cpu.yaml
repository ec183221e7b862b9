# @package _global_
# Smaller images, networks and batches, for 100k environment steps on one CPU core.
env_steps: 100000
checkpoint_every: 10000
learning_starts: 500
shift: 2
eval:
  episodes: 5
aux:
  gradient_ratio: 0.3
env:
  fast_render: true
model:
  image_size: 48
  conv_strides: [2, 2, 1]
  frame_differences: true
  hidden: 256
agent:
  batch_size: 128
