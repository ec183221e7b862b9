# @package _global_
# Its settings are in sac_dmc/paper.yaml and rainbow_atari/paper.yaml.
preset: paper
