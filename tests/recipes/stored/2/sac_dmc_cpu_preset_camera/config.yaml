format_version: 2
method: Pixel SAC
task: cartpole-swingup+camera
seed: 0
preset: cpu
env_steps: 40
learning_starts: 3
updates_per_step: 1.0
num_envs: 1
eval_task: null
distractor: camera
distractor_strength: null
encoder: null
pretrained: null
freeze_encoder: false
replay:
  capacity: 20
  n_step: 3
aux:
  name: none
  weight: 1.0
  gradient_ratio: 0.3
  threshold: auto
  shuffle_labels: false
  segment_length: null
eval:
  every: 10000
  episodes: 1
log_every: 16
probe_steps: 0
logger: none
checkpoint_every: 10000
keep_checkpoints: true
run_dir: sac_dmc_cpu_preset_camera
output_root: runs
resume: false
device: cpu
threads: null
precision: float32
compile: false
cudagraphs: false
obs: pixels
network: null
augment: shift
shift: 1
intensity: 0.0
env:
  frame_stack: 2
  action_repeat: null
  episode_env_steps: 32
  fast_render: true
  antialias: true
model:
  image_size: 12
  conv_strides:
  - 2
  conv_channels: 2
  frame_differences: true
  pooling: 3
  convs: drq
  features: 4
  hidden: 4
  actor_trunk: false
  critic_norm: true
agent:
  name: sac
  batch_size: 4
  discount: 0.961
  lr: 0.001
  reward_scale: 0.125
  twins: mean
  initial_temperature: 0.1
  temperature_lr: 0.0005
  critic_tau: 0.04
  encoder_tau: 0.1
  actor_every: 2
run_id: 5eb28d8c37c64e2387820fe6a121e1e4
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
  gymnasium: 1.4.0
commit: 95951b175ba7ed0812c3fd7ee46f101a813f4318
hardware:
  device: cpu
  cpu: Intel Xeon 2.60GHz
  cores: 2
  threads: 1
  system: Linux x86_64
pretraining: null
segment_threshold: 8.0
by_task:
- agent.discount
- agent.reward_scale
