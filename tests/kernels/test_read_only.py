"""A read-only install without a home folder leaves Numba nowhere to cache."""

import runpy
from pathlib import Path

import numba
import pytest
import torch
from numba.core import caching

import rcrl_kernels

PACKAGE = Path(rcrl_kernels.__file__).parent


@pytest.fixture
def load(monkeypatch):
    """Runs a module afresh, with no folder that can be written to, and returns its globals."""

    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(caching.tempfile, "TemporaryFile", refuse)  # How Numba tries a folder.
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(refuse)
    return lambda name: runpy.run_path(str(PACKAGE / name))


def test_the_image_loops_do_without_the_cache(load):
    image = torch.tensor([[[[1, 2], [3, 4]]]], dtype=torch.uint8)
    floats = load("_pixels.py")["arranged_floats"](image, lambda x: x.mT)
    assert floats.tolist() == [[[[1, 3], [2, 4]]]]
    # Numba looks for a folder as it decorates, so these need not be compiled.
    loops = [load("_windows.py")["_copy"], *load("_patch_product.py")["_kernels"](16)]
    assert [loop.stats.cache_path for loop in loops] == [None] * 3


def test_only_one_file_asks_for_the_cache():
    asking = [path.name for path in PACKAGE.rglob("*.py") if "cache=True" in path.read_text()]
    assert asking == ["_jit.py"]
