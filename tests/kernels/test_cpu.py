"""What is particular to the CPU kernels: threads, forks, the cache and memory."""

import sys

import pytest
import torch

from rcrl_kernels import _threads, pairwise_contrastive_loss, pairwise_scores

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PRELUDE = """
import os, torch
from rcrl_kernels import pairwise_contrastive_loss

def step(n, hidden=256, backend="cpu"):
    torch.manual_seed(0)
    leaves = [(torch.randn(size) / 4).requires_grad_() for size in [(n, hidden)] * 2 + [hidden, ()]]
    ids = torch.arange(n) % 7
    loss = pairwise_contrastive_loss(*leaves, ids, ids, backend=backend)
    return [loss, *torch.autograd.grad(loss.sum(), leaves)]

def status(field):
    return next(int(x.split()[1]) for x in open("/proc/self/status") if x.startswith(field))
"""


@pytest.fixture
def _restore_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("_restore_threads")
@pytest.mark.parametrize("function", [pairwise_contrastive_loss, pairwise_scores])
def test_same_bits_at_any_thread_count_and_without_openmp(monkeypatch, function):
    leaves = [torch.randn(size, requires_grad=True) for size in [(150, 56), (300, 56), 56, ()]]
    ids = [] if function is pairwise_scores else [torch.randint(5, (n,)) for n in (150, 300)]

    def step(threads):
        torch.set_num_threads(threads)
        out = function(*leaves, *ids)
        return [out, *torch.autograd.grad(out, leaves, out.detach())]

    serial = step(1)
    for threads in (2, 3, 9):
        torch.testing.assert_close(step(threads), serial, rtol=0, atol=0)
    monkeypatch.setattr(_threads, "_start_team", None)
    torch.testing.assert_close(step(2), serial, rtol=0, atol=0)


@linux
def test_shares_torchs_threads_and_survives_a_fork(python):
    script = """
import signal
torch.set_num_threads(1)
step(96)
torch.set_num_threads(3)
before = status("Threads")
expected = step(96)
team = status("Threads")
torch.ones(1_000_000).exp()
print(team - before, status("Threads") - team, flush=True)
if os.fork() == 0:
    signal.alarm(30)
    os._exit(0 if all(map(torch.equal, step(96), expected)) else 1)
print(os.wait()[1])
"""
    # The kernel starts two threads, torch then needs no more, and the child agrees.
    assert python("-c", PRELUDE + script).split() == ["2", "0", "0"]


@linux
def test_a_second_start_uses_the_cache_and_8192_rows_take_under_1_gb(python):
    x = torch.ones(1, 1)
    pairwise_scores(x, x, x[0], x[0, 0])  # Fills the cache.
    script = """
before = status("VmRSS")
step(8192)
from rcrl_kernels._cpu import kernels
print(kernels.forward.cache_hits, kernels.backward.cache_hits, (status("VmHWM") - before) * 1024)
"""
    *hits, peak = map(int, python("-c", PRELUDE + script).split())
    assert hits == [1, 1]
    assert 8192**2 * 4 < peak < 1e9


def test_the_16_lane_tiles_match_the_reference(python, tmp_path):
    # LLVM splits vectors that are wider than the machine's, so AVX-512's tiles run anywhere.
    script = """
import numba.core.codegen as codegen
real = codegen.get_host_cpu_features
codegen.get_host_cpu_features = lambda: "+avx512f"
import importlib.util, sys
spec = importlib.util.spec_from_file_location(
    "rcrl_kernels._cpu.tiles", sys.modules["rcrl_kernels"].__path__[0] + "/_cpu/tiles.py"
)
spec.loader.exec_module(sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec)))
codegen.get_host_cpu_features = real
torch.testing.assert_close(step(70, 40), step(70, 40, "reference"))
print(sys.modules[spec.name].LANES)
"""
    assert python("-c", PRELUDE + script, NUMBA_CACHE_DIR=str(tmp_path)).split() == ["16"]
