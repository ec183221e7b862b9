format_version: 1
method: Rainbow
task: pong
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
  curl_weight: null
  curl_momentum: 0.999
  shuffle_labels: false
  segment_length: null
eval:
  every: 800
  episodes: 1
log_every: 16
logger: none
checkpoint_every: 400
keep_checkpoints: true
run_dir: rainbow_atari_canonical
output_root: runs
resume: false
device: cpu
threads: null
compile: false
cudagraphs: false
network: rainbow
augment: none
shift: 4
env:
  frame_stack: 1
  action_repeat: 4
  max_noops: 30
  episode_env_steps: 32
model:
  convs: canonical
  action_embedding: false
  hidden: 4
  atoms: 5
  value_limit: 10.0
  noise_scale: 0.1
  evaluation_epsilon: 0.001
agent:
  batch_size: 4
  discount: 0.99
  lr: 6.25e-05
  adam_eps: 0.00015
  max_gradient_norm: 10.0
  target_every: 50
  priority_exponent: 0.5
  initial_beta: 0.4
run_id: 1301143d4a944c19a4538d7343747ca4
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
