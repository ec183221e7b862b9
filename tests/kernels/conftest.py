import os
import runpy
import subprocess
import sys
from typing import NamedTuple

import pytest
import torch


class Target(NamedTuple):
    backend: str
    device: str

    def inputs(self, n, m, hidden, seed=0):
        """Return [left, right, weight, bias] and [left_ids, right_ids]."""
        rng = torch.Generator().manual_seed(seed)
        features = [torch.randn(shape, generator=rng) for shape in [(n, hidden), (m, hidden)]]
        features += [torch.randn(hidden, generator=rng) / hidden**0.5, torch.tensor(0.3)]
        ids = [torch.randint(4, (size,), generator=rng) for size in (n, m)]
        return [x.to(self.device) for x in features], [x.to(self.device) for x in ids]


# Triton reads the variable once, at import, so test_triton.py sets it for a process of its own.
if os.getenv("TRITON_INTERPRET") == "1":
    KERNELS, REFERENCE = [pytest.param(Target("triton", "cpu"), id="interpreter")], []
else:
    KERNELS = [
        pytest.param(Target("cpu", "cpu"), id="cpu"),
        pytest.param(Target("triton", "cuda"), id="cuda", marks=pytest.mark.cuda),
    ]
    REFERENCE = [pytest.param(Target("reference", "cpu"), id="reference")]


@pytest.fixture(scope="session", params=KERNELS)
def kernel(request):
    return request.param


@pytest.fixture(scope="session", params=KERNELS + REFERENCE)
def target(request):
    return request.param


@pytest.fixture(scope="session")
def python(pytestconfig):
    """Run a new interpreter, with extra environment variables, and return what it prints."""

    def run(*arguments, **variables):
        done = subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | variables,
            cwd=pytestconfig.rootpath,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def benchmarks(pytestconfig):
    """Load a script from benchmarks/, and return its globals."""
    return lambda name: runpy.run_path(str(pytestconfig.rootpath / "benchmarks" / f"{name}.py"))
