format_version: 1
method: RCRL+CURL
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
  name: rcrl_curl
  weight: 1.0
  gradient_ratio: null
  pairing: all_pairs
  threshold: null
  hidden: 2
  curl_weight: 1.0
  curl_momentum: 0.975
eval:
  every: 400
  episodes: 1
log_every: 16
logger: none
checkpoint_every: 200
keep_checkpoints: true
run_dir: sac_dmc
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
  image_size: 12
  conv_strides:
  - 2
  - 2
  conv_channels: 4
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
run_id: c16fff3cc3484095972f4966d3ec3fa4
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
commit: 965526ca545e2c37db2acaa9fc99df79638ba201
hardware:
  device: cpu
  cpu: AMD EPYC
  cores: 2
  threads: 1
  system: Linux x86_64
