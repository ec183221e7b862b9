"""Compiles with Numba, and keeps the machine code on disk where it can."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def cached(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """`compiler(cache=True)(function)`, or without the cache if there is no folder for it."""
    try:
        return compiler(cache=True)(function)
    except RuntimeError:  # A read-only install without a home folder, as under `docker --user`.
        return compiler()(function)


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    return cached(partial(numba.njit, nogil=True), function)
