# @package _global_
# RCRL's loss as published, whatever the preset says.
aux:
  pairing: triplet
  weight: 1
  gradient_ratio: null
