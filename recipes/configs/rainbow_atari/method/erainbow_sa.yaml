# @package _global_
# ERainbow-sa
defaults:
  - override /aux: none
  - override /network: erainbow_sa
