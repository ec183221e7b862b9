# @package _global_
# Every part of a real run, in under a minute. It learns nothing.
env_steps: 1600
learning_starts: 100
log_every: 200
checkpoint_every: 400
eval:
  every: 800
  episodes: 2
replay:
  capacity: 1000
env:
  episode_env_steps: 1000
agent:
  batch_size: 16
  target_every: 50
