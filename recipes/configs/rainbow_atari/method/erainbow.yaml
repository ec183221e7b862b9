# @package _global_
# ERainbow
defaults:
  - override /aux: none
  - override /network: erainbow
