format_version: 1
method: State SAC
task: cartpole-swingup
seed: 0
preset: smoke
env_steps: 40
learning_starts: 3
updates_per_step: 1.0
replay:
  capacity: 1000
  n_step: 2
aux:
  name: none
  weight: 1.0
  gradient_ratio: null
  pairing: all_pairs
  threshold: null
  hidden: 2
  curl_weight: 1.0
  curl_momentum: 0.975
  shuffle_labels: false
  segment_length: null
eval:
  every: 400
  episodes: 1
log_every: 16
logger: none
checkpoint_every: 200
keep_checkpoints: true
run_dir: sac_dmc_state
output_root: runs
resume: false
device: cpu
threads: null
compile: false
cudagraphs: false
obs: state
augment: none
shift: 2
env:
  frame_stack: 3
  action_repeat: null
  episode_env_steps: 32
  fast_render: true
  antialias: false
model:
  image_size: 32
  conv_strides:
  - 2
  - 2
  conv_channels: 16
  frame_differences: false
  features: 6
  hidden: 8
agent:
  batch_size: 4
  discount: 0.99
  lr: 0.001
  initial_temperature: 0.1
  temperature_lr: 0.0001
  critic_tau: 0.01
  encoder_tau: 0.05
  actor_every: 2
run_id: 58a80401a6d34b9ab62a783165576aa4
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
commit: ff68546ae5825f43504956f34c111359a27ddb1d
hardware:
  device: cpu
  cpu: AMD EPYC
  cores: 2
  threads: 1
  system: Linux x86_64
