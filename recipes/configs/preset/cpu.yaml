# @package _global_
# Its settings are in sac_dmc/cpu.yaml and rainbow_atari/cpu.yaml.
preset: cpu
