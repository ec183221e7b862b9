"""Run a C function on torch's own OpenMP team.

A second pool, such as Numba's, would compete for the cores with torch's threads, which spin for a
while after each operation.
"""

import ctypes
import os
from array import array
from typing import Any

import torch

_C_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def _find_team() -> Any:
    if not torch.backends.openmp.is_available():
        return None
    try:
        # A lookup through torch's library finds the OpenMP runtime that torch itself links.
        start = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (AttributeError, OSError):
        return None
    start.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    start.restype = None
    return start


def _forget_team() -> None:
    # A forked child has none of the team's threads, and would wait for them for ever.
    global _start_team
    _start_team = None


_start_team = _find_team()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_team)


def available_threads() -> int:
    return 1 if _start_team is None else torch.get_num_threads()


def run(kernel: int, threads: int, *arguments: int) -> None:
    """Call the function at `kernel` from each thread, on one int64 array: 0, then the arguments."""
    job = array("q", (0, *arguments))
    data = job.buffer_info()[0]
    if threads == 1:
        _C_FUNCTION(kernel)(data)
    else:
        _start_team(kernel, data, threads, 0)
