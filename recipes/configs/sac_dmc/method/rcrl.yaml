# @package _global_
# RCRL
defaults:
  - override /aux: rcrl
  - override /obs: pixels
