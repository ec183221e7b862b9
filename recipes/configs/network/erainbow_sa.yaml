# @package _global_
network: erainbow_sa
model:
  action_embedding: true
