format_version: 1
method: RCRL
task: cartpole-swingup
seed: 0
preset: cpu
env_steps: 40
learning_starts: 3
updates_per_step: 1.0
replay:
  capacity: 100
  n_step: 1
aux:
  name: rcrl
  weight: 1.0
  gradient_ratio: 0.3
  pairing: all_pairs
  threshold: null
  hidden: 2
  curl_weight: 1.0
  curl_momentum: 0.975
eval:
  every: 10000
  episodes: 1
log_every: 16
logger: none
checkpoint_every: 10000
keep_checkpoints: true
run_dir: sample
output_root: runs
resume: false
device: cpu
threads: null
compile: false
cudagraphs: false
obs: pixels
augment: shift
shift: 2
env:
  frame_stack: 3
  action_repeat: null
  episode_env_steps: 32
  fast_render: true
model:
  image_size: 8
  conv_strides:
  - 2
  conv_channels: 32
  frame_differences: true
  features: 4
  hidden: 4
agent:
  batch_size: 128
  discount: 0.99
  lr: 0.001
  initial_temperature: 0.1
  temperature_lr: 0.0001
  critic_tau: 0.01
  encoder_tau: 0.05
  actor_every: 2
run_id: 7b0209d13add42579cb48fd0a498f36a
versions:
  python: 3.11.7
  rcrl: 0.1.0
  torch: 2.14.1
  torchrl: 0.15.0
  tensordict: 0.15.7
  triton: 3.8.0
  numba: 0.68.1
  numpy: 2.4.6
  dm_control: 1.0.54
  mujoco: 4.2.0
  ale-py: 0.12.1
commit: cbab500932c2ff23b5d594b65d3eff440de5e972
hardware:
  device: cpu
  cpu: AMD EPYC
  cores: 2
  threads: 1
  system: Linux x86_64
