# @package _global_
# The control benchmark: 5 seeds x 6 tasks x 4 methods. A key on the command line replaces its list here.
keep_checkpoints: false  # Two checkpoints of each of the 90 pixel runs would take over 300 GB.

hydra:
  mode: MULTIRUN
  sweeper:
    params:  # The seed changes last, so a sweep that is cut short still covers every task.
      seed: range(5)
      task: finger-spin, cartpole-swingup, reacher-easy, cheetah-run, walker-walk, ball_in_cup-catch
      method: pixel_sac, curl, rcrl, state_sac
