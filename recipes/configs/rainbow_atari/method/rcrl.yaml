# @package _global_
# RCRL
defaults:
  - override /aux: rcrl
  - override /network: erainbow_sa
