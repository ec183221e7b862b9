"""Which implementation serves which device. Numba and Triton are imported on first use."""

import functools
import importlib.util
import os
import warnings
from types import ModuleType

import torch
from torch.autograd import forward_ad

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
        if _obstacle(device, dtype, backend):
            return "reference"
        if fault := _broken_setup(backend):
            warnings.warn(
                f"The pairwise kernels fall back to the plain formula, which is slower and takes "
                f"N x M x H memory, because backend='triton' {fault}",
                stacklevel=3,
            )
            return "reference"
        return backend
    if obstacle := _obstacle(device, dtype, backend) or _broken_setup(backend):
        raise RuntimeError(f"backend={backend!r} {obstacle}")
    return backend


def _obstacle(device: str, dtype: torch.dtype, backend: str) -> str | None:
    if backend == "reference":
        return None
    if dtype != torch.float32:
        return f"computes in float32, got {dtype}: cast the inputs or use backend='reference'"
    # An operator would silently drop the tangents, and nested transforms hide them from a check.
    if forward_ad._current_level >= 0:
        return "has no forward-mode derivative: use backend='auto' or backend='reference'"
    if backend == "cpu":
        return None if device == "cpu" else f"needs CPU tensors, got {device}"
    if not _HAS_TRITON:
        return "needs the triton package, which is not installed"
    if device == "cuda" or (device == "cpu" and os.getenv("TRITON_INTERPRET") == "1"):
        return None
    return f"needs CUDA tensors (or CPU tensors under TRITON_INTERPRET=1), got {device}"


def _broken_setup(backend: str) -> str | None:
    # torch.compile cannot trace the trial, and on a GPU it needs a working Triton itself.
    return None if backend != "triton" or torch.compiler.is_compiling() else _try_triton()


@functools.cache
def _try_triton() -> str | None:
    """Why Triton cannot start on this machine's GPU. Starting builds a small C extension."""
    if not torch.cuda.is_available() or os.getenv("TRITON_INTERPRET") == "1":
        return None
    try:
        from triton.runtime import driver

        driver.active.get_current_target()
    except Exception as error:  # Its type depends on what is missing, and on Triton's version.
        return (
            "cannot start. Triton needs a C compiler (install gcc, or set CC), Python's headers "
            f"and a writable TRITON_CACHE_DIR. It said: {type(error).__name__}: {error}"
        )
    return None


@functools.cache
def kernels(backend: str) -> ModuleType:
    """Return the module that holds the backend's `forward` and `backward`."""
    return importlib.import_module(f"rcrl_kernels._{backend}")
