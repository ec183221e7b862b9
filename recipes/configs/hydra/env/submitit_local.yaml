# @package hydra.launcher
# Every run at once, as submitit jobs on this machine. It serves to try out requeues.
submitit_folder: ${hydra.sweep.dir}/logs/%j
stderr_to_stdout: true
