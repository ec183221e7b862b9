# Data-efficient Rainbow (van Hasselt et al., 2019) on Atari-100k. See also common.yaml.
defaults:
  - common
  - _self_
  - aux: rcrl
  - network: erainbow_sa
  - preset: paper
  - rainbow_atari: ${preset}
  - method: null
  - form: null
  - sweep: null
  - override hydra/env: ${hydra/launcher}
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  searchpath: [pkg://rcrl_recipes.scripts.configs.rainbow_atari]  # For method and sweep.

task: ms_pacman
env_steps: 400000         # Emulator frames: 100k agent steps.
learning_starts: 1600
log_every: 4000
checkpoint_every: 40000
eval:
  every: 40000
replay:
  n_step: 20
aux:
  curl_weight: null       # null: CURL's own, 0.01 on pong, boxing, private_eye and freeway, else 1.
  curl_momentum: 0.999

augment: none             # shift augments what the RL loss and RCRL see. CURL makes its own views.
shift: 4                  # Pixels each way.

env:
  frame_stack: 4
  action_repeat: 4
  max_noops: 30           # Frames without input at the start of a game.
  episode_env_steps: 108000

model:
  convs: data_efficient   # Or canonical.
  action_embedding: false # true: the advantages read features x a learned vector per action.
  hidden: 256             # Of the noisy layer in each stream.
  atoms: 51
  value_limit: 10         # The atoms span [-value_limit, value_limit].
  noise_scale: 0.1
  evaluation_epsilon: 0.001

agent:
  batch_size: 32
  discount: 0.99
  lr: 1.0e-4
  adam_eps: 1.5e-4
  max_gradient_norm: 10
  target_every: 2000      # Updates between copies to the target network.
  priority_exponent: 0.5
  initial_beta: 0.4       # The importance weights' exponent, which rises to 1 over the budget.
