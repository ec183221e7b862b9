"""Simulators as TorchRL environments. Each is imported only when it is built."""
