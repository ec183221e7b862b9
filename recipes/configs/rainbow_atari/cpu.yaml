# @package _global_
# The published protocol already fits a CPU.
