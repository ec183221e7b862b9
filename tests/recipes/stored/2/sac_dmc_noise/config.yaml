format_version: 2
method: State RCRL+SPR+Z-learning
task: cartpole-swingup+noise
seed: 0
preset: smoke
env_steps: 40
learning_starts: 3
updates_per_step: 1.0
num_envs: 1
eval_task: null
distractor: noise
distractor_strength: null
encoder: null
pretrained: null
freeze_encoder: false
replay:
  capacity: 1000
  n_step: 2
aux:
  name: rcrl_spr_z_learning
  weight: 1.0
  gradient_ratio: null
  threshold: auto
  shuffle_labels: false
  segment_length: null
  rcrl:
    weight: 1.0
    gradient_ratio: null
  pairing: all_pairs
  hidden: 2
  spr:
    weight: 1.0
    gradient_ratio: null
    steps: null
    distance: squared
    reward_weight: 1.0
    hidden: 2
    spatial: false
  z_learning:
    weight: 1.0
    gradient_ratio: null
    labels: rewards
    horizons:
    - 2
    bins: 8
    action_sequences: false
    hidden: 2
eval:
  every: 400
  episodes: 1
log_every: 20
probe_steps: 0
logger: none
checkpoint_every: 200
keep_checkpoints: true
run_dir: sac_dmc_noise
output_root: runs
resume: false
device: cpu
threads: null
precision: float32
compile: false
cudagraphs: false
obs: state
network: null
augment: none
shift: 2
intensity: 0.0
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
  convs: drq
  features: 4
  hidden: 4
  actor_trunk: false
  critic_norm: true
agent:
  name: sac
  batch_size: 4
  discount: 0.99
  lr: 0.001
  reward_scale: 1.0
  initial_temperature: 0.1
  temperature_lr: 0.0001
  critic_tau: 0.01
  encoder_tau: 0.05
  actor_every: 2
run_id: a1acdaa3a73344d39dbae276c8b638a7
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
commit: 870e8077bfd4edcd88167d250d46e253434550e1
hardware:
  device: cpu
  cpu: AMD EPYC
  cores: 2
  threads: 1
  system: Linux x86_64
segment_threshold: 8.0
pretraining: null
