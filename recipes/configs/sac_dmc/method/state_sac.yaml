# @package _global_
# State SAC
defaults:
  - override /aux: none
  - override /obs: state
