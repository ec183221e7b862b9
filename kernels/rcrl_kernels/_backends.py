"""Which implementation serves which device. Numba and Triton are imported on first use."""

import functools
import importlib.util
import os
from types import ModuleType

import torch

_NAMES = ("auto", "triton", "cpu", "reference")
_HAS_TRITON = importlib.util.find_spec("triton") is not None


def resolve_backend(device: torch.device | str, backend: str = "auto") -> str:
    """Return the backend that would run on `device`: "triton", "cpu" or "reference".

    The answer holds for float32, bfloat16 and float16. Only the reference computes in float64.

    Raises:
        ValueError: `backend` is not one of those three or "auto".
        RuntimeError: `backend` is named and cannot run on `device`.

    Example:
        >>> resolve_backend("cpu")
        'cpu'
    """
    return choose_backend(torch.device(device).type, torch.float32, backend)


def choose_backend(device: str, dtype: torch.dtype, backend: str) -> str:
    if backend not in _NAMES:
        raise ValueError(f"backend must be one of {_NAMES}, got {backend!r}")
    if backend == "auto":
        backend = "triton" if device == "cuda" else "cpu"
        return "reference" if _obstacle(device, dtype, backend) else backend
    if obstacle := _obstacle(device, dtype, backend):
        raise RuntimeError(f"backend={backend!r} {obstacle}")
    return backend


def _obstacle(device: str, dtype: torch.dtype, backend: str) -> str | None:
    if backend == "reference":
        return None
    if dtype != torch.float32:
        return f"computes in float32, got {dtype}: cast the inputs or use backend='reference'"
    if backend == "cpu":
        return None if device == "cpu" else f"needs CPU tensors, got {device}"
    if not _HAS_TRITON:
        return "needs the triton package, which is not installed"
    if device == "cuda" or (device == "cpu" and os.getenv("TRITON_INTERPRET") == "1"):
        return None
    return f"needs CUDA tensors (or CPU tensors under TRITON_INTERPRET=1), got {device}"


@functools.cache
def kernels(backend: str) -> ModuleType:
    """Return the module that holds the backend's `forward` and `backward`."""
    return importlib.import_module(f"rcrl_kernels._{backend}")
