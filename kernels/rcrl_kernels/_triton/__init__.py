"""The GPU backend: Triton kernels."""

from rcrl_kernels._triton.launch import backward, forward

__all__ = ["backward", "forward"]
