# @package _global_
# The published settings, as they stand in sac_dmc.yaml.
