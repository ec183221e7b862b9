# @package _global_
# RCRL+CURL
defaults:
  - override /aux: rcrl_curl
  - override /network: erainbow_sa
