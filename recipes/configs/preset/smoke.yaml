# @package _global_
# Its settings are in sac_dmc/smoke.yaml and rainbow_atari/smoke.yaml.
preset: smoke
