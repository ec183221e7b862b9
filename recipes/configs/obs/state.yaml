# @package _global_
# State SAC. An explicit aux=rcrl still applies.
defaults:
  - override /aux: none

obs: state
augment: none
model:
  features: 256  # 50 would be narrower than the state of the larger bodies.
