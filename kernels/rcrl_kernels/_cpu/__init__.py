"""The CPU backend: Numba kernels on torch's own threads."""

from rcrl_kernels._cpu.launch import backward, forward

__all__ = ["backward", "forward"]
