# @package _global_
# Every part of a real run, in under a minute. It learns nothing.
env_steps: 1200
learning_starts: 40
log_every: 200
checkpoint_every: 200
shift: 2
eval:
  every: 400
  episodes: 2
replay:
  capacity: 1000
env:
  episode_env_steps: 200
  fast_render: true
model:
  image_size: 32
  conv_strides: [2, 2]
  conv_channels: 16
  hidden: 64
agent:
  batch_size: 16
