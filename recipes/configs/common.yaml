# What Hydra needs. The settings and their defaults come from the library: --help prints them.
defaults:
  - settings  # rcrl_recipes/config.py registers it, and the groups below.
  - _self_
  - aux: null
  - preset: null
  - obs: null
  - network: null
  - method: null
  - form: null
  - sweep: null
  - override hydra/env: ${hydra/launcher}
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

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
  help:
    template: |
      ${hydra.help.header}
      == Choices ==
      $APP_CONFIG_GROUPS
      aux=, agent=, encoder= and task= also take your own code, as module:Name or file.py:Name.

      == Settings ==
      As this command would have them. Change one with name=value, or group.name=value.

      $CONFIG
      ${hydra.help.footer}
