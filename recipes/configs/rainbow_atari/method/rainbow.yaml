# @package _global_
# Rainbow
defaults:
  - override /aux: none
  - override /network: rainbow
