# The settings that both recipes share. A "???" is set in sac_dmc.yaml and rainbow_atari.yaml.
# env_steps counts simulator steps; agent_steps = env_steps / action repeat.

task: ???
seed: 0
preset: ???

env_steps: ???          # The budget. A resumed run may raise it.
learning_starts: ???    # Agent steps before the first update.
updates_per_step: 1     # The replay ratio: updates per agent step. It may be a fraction.

replay:
  capacity: 100000      # Rows, one per agent step.
  n_step: ???

aux:
  name: ???             # Choose it with aux=none|rcrl|curl|rcrl_curl.
  weight: 1             # Multiplies the auxiliary losses.
  gradient_ratio: null  # If set: each auxiliary gradient's norm over the RL gradient's.
  pairing: all_pairs    # all_pairs, triplet (the published form) or in_batch (the fastest).
  threshold: null       # The summed |reward| that closes a segment. null: 0 on Atari, else the action repeat.
  shuffle_labels: false # A control: each anchor gets another's positive, labelled as its own.
  segment_length: null  # A control: segments of this many agent steps, whatever the rewards.
  hidden: 256           # The discriminator's width.
  curl_weight: ???      # Multiplies CURL's loss alone.
  curl_momentum: ???    # The share of CURL's key encoder that each update keeps.

eval:
  every: ???            # In env_steps. There is also one at the start and one at the end.
  episodes: 10

log_every: ???          # env_steps between the rows of metrics.csv.
logger: none            # tensorboard or wandb, beside the CSV files.
checkpoint_every: ???   # In env_steps.
keep_checkpoints: true  # false deletes them once the run has finished.

run_dir: null           # null: a folder under output_root, named after the command.
output_root: runs
resume: false           # true continues the run in run_dir; auto also starts it if there is none.

device: auto            # cpu, cuda or cuda:N. auto takes a GPU if there is one.
threads: null           # CPU threads. null: PyTorch's choice, divided among a sweep's jobs.
compile: false          # torch.compile the loss.
cudagraphs: false       # Capture each update as a CUDA graph.

hydra:
  # The run folder is the only output, apart from a sweep's records.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_root}/.sweeps/${now:%Y%m%d-%H%M%S-%f}
    subdir: .
  callbacks:
    sweep:
      _target_: rcrl_recipes.sweep.SweepCallback
