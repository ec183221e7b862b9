"""Separate random streams, so that using one never shifts another."""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def derive_seed(seed: int, purpose: str) -> int:
    return int(np.random.SeedSequence([seed, zlib.crc32(purpose.encode())]).generate_state(1)[0])


def make_generator(seed: int, purpose: str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(seed, purpose))


@contextmanager
def own_stream(seed: int, purpose: str) -> Iterator[None]:
    """For code that takes no generator, such as weight initialisation on the CPU."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, purpose))
        yield


def other_streams() -> tuple[Any, Any]:
    """The states of NumPy's and Python's global generators, which only users' code draws from."""
    return np.random.get_state(), random.getstate()


def set_other_streams(numpy: Any, python: Any) -> None:
    """Also takes them as lists, as a checkpoint has them."""
    np.random.set_state(tuple(numpy))
    random.setstate((python[0], tuple(python[1]), python[2]))


class Streams:
    """One's own copy of all the global generators, which users' code may draw from, or seed."""

    def __init__(self) -> None:
        self._states = self._get()

    def seed(self, seed: int) -> None:
        with self.in_use():
            torch.default_generator.manual_seed(seed)
            np.random.seed(seed % 2**32)
            random.seed(seed)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        outer = self._get()
        self._set(*self._states)
        try:
            yield
        finally:
            self._states = self._get()
            self._set(*outer)

    @staticmethod
    def _get() -> tuple[Any, ...]:
        gpu = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
        return torch.get_rng_state(), gpu, *other_streams()

    @staticmethod
    def _set(cpu: torch.Tensor, gpu: torch.Tensor | None, *others: Any) -> None:
        torch.set_rng_state(cpu)
        if gpu is not None:
            torch.cuda.set_rng_state(gpu)
        set_other_streams(*others)
