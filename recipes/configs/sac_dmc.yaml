# The settings of CURL (Srinivas et al., 2020) and DrQ (Kostrikov et al., 2020). See also common.yaml.
defaults:
  - common
  - _self_
  - aux: rcrl
  - preset: paper
  - sac_dmc: ${preset}
  - obs: pixels
  - method: null
  - form: null
  - sweep: null
  - override hydra/env: ${hydra/launcher}
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  searchpath: [pkg://rcrl_recipes.scripts.configs.sac_dmc]  # For method and sweep.

task: walker-walk
env_steps: 500000
learning_starts: 1000     # These steps act at random.
log_every: 2000
checkpoint_every: 50000
eval:
  every: 10000
replay:
  n_step: 1
aux:
  curl_weight: 1
  curl_momentum: 0.975    # Each update, for the reference's 0.95 every second one.

augment: shift            # shift (DrQ), crop (CURL: render 100/84 as large, then crop) or none.
shift: 4                  # Pixels each way.

env:
  frame_stack: 3
  action_repeat: null     # null: 8 on cartpole, 2 on finger and walker, 4 elsewhere.
  episode_env_steps: 1000
  fast_render: false      # true drops shadows, reflections and multisampling. It changes the picture.
  antialias: false        # true keeps multisampling under fast_render: it shows motion within a pixel.

model:
  image_size: 84
  conv_strides: [2, 1, 1, 1]  # One 3x3 convolution each.
  conv_channels: 32
  frame_differences: false    # true: the input is the newest frame and the frames' differences.
  features: 50                # The width after the linear layer, layer norm and tanh.
  hidden: 1024                # Of the two hidden layers in the actor and in each critic.

agent:
  batch_size: 512
  discount: 0.99
  lr: 1.0e-3
  initial_temperature: 0.1
  temperature_lr: 1.0e-4
  critic_tau: 0.01
  encoder_tau: 0.05
  actor_every: 2          # Updates per step of the actor, the temperature and the targets.
