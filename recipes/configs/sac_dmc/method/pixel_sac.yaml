# @package _global_
# Pixel SAC
defaults:
  - override /aux: none
  - override /obs: pixels
