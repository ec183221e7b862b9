format_version: 2
method: RCRL on PPO
task: gym:Pendulum-v1
seed: 0
preset: smoke
env_steps: 40
learning_starts: 16
updates_per_step: 1.0
num_envs: 2
eval_task: null
distractor: null
distractor_strength: null
encoder: null
pretrained: null
freeze_encoder: false
replay:
  capacity: 16
  n_step: 1
aux:
  name: rcrl
  weight: 1.0
  gradient_ratio: 0.3
  threshold: auto
  shuffle_labels: false
  segment_length: null
  rcrl:
    weight: 1.0
    gradient_ratio: null
  pairing: all_pairs
  hidden: 2
eval:
  every: 100
  episodes: 1
log_every: 20
probe_steps: 0
logger: none
checkpoint_every: 100
keep_checkpoints: true
run_dir: ppo_two_envs
output_root: runs
resume: false
device: cpu
threads: null
precision: float32
compile: false
cudagraphs: false
obs: pixels
network: null
augment: none
shift: 2
intensity: 0.0
env:
  frame_stack: 3
  action_repeat: 1
  episode_env_steps: 10
  image_size: 6
  channels: null
  observation_keys: null
  action_limit: null
model:
  image_size: 84
  conv_strides:
  - 2
  - 1
  - 1
  - 1
  conv_channels: 2
  frame_differences: false
  convs: convs
  hidden: 4
  initial_scale: 0.5
agent:
  name: ppo
  batch_size: 4
  discount: 0.99
  rollout: 16
  epochs: 2
  lr: 0.0003
  gae_lambda: 0.95
  clip: 0.2
  value_weight: 0.5
  entropy_weight: 0.0
  max_gradient_norm: 0.5
run_id: 68e9f77368b34b3e824071cb25ba938a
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
segment_threshold: 37.2
pretraining: null
