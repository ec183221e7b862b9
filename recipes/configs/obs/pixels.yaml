# @package _global_
obs: pixels
