"""Finite MDPs, their return distributions and abstractions, and Z-learning."""
