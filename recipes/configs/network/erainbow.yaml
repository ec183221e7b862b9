# @package _global_
network: erainbow
