# @package hydra.launcher
submitit_folder: ${hydra.sweep.dir}/logs/%j
stderr_to_stdout: true
cpus_per_task: 2
mem_gb: 8
timeout_min: 240
signal_delay_s: 120   # Before the limit, the job is told to checkpoint and requeue itself.
max_num_timeout: 20   # Requeues for the time limit. Pre-emptions by Slurm do not count.
additional_parameters:
  requeue: true       # Some clusters turn it off by default.
setup:
  - export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK  # From Slurm 22.05, srun does not inherit it.
