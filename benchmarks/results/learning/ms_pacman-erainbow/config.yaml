format_version: 1
method: ERainbow
task: ms_pacman
seed: 0
preset: paper
env_steps: 400000
learning_starts: 1600
updates_per_step: 1.0
replay:
  capacity: 100000
  n_step: 20
aux:
  name: none
  weight: 1.0
  gradient_ratio: null
  pairing: all_pairs
  threshold: null
  hidden: 256
  curl_weight: null
  curl_momentum: 0.999
eval:
  every: 40000
  episodes: 10
log_every: 4000
logger: none
checkpoint_every: 40000
keep_checkpoints: true
run_dir: null
output_root: runs
resume: false
device: auto
threads: 1
compile: false
cudagraphs: false
network: erainbow
augment: none
shift: 4
env:
  frame_stack: 4
  action_repeat: 4
  max_noops: 30
  episode_env_steps: 108000
model:
  convs: data_efficient
  action_embedding: false
  hidden: 256
  atoms: 51
  value_limit: 10.0
  noise_scale: 0.1
  evaluation_epsilon: 0.001
agent:
  batch_size: 32
  discount: 0.99
  lr: 0.0001
  adam_eps: 0.00015
  max_gradient_norm: 10.0
  target_every: 2000
  priority_exponent: 0.5
  initial_beta: 0.4
run_id: f45f3d017d534ab186d623a111c38667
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
commit: 860982dc707c8997bdc32d843b29f432998ba79d
hardware:
  device: cpu
  cpu: AMD EPYC
  cores: 2
  threads: 1
  system: Linux x86_64
