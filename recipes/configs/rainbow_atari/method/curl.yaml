# @package _global_
# CURL
defaults:
  - override /aux: curl
  - override /network: erainbow
