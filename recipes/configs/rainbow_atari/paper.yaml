# @package _global_
# The published settings, as they stand in rainbow_atari.yaml.
