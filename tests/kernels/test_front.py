"""Input checks, the choice of backend, and what an import loads."""

import doctest
import sys
from unittest.mock import Mock

import pytest
import torch

from rcrl_kernels import _backends, _pairwise, pairwise_contrastive_loss, resolve_backend


def arguments(**changes):
    return {
        "left": torch.randn(3, 4),
        "right": torch.randn(5, 4),
        "weight": torch.randn(4),
        "bias": torch.tensor(0.0),
        "left_ids": torch.arange(3),
        "right_ids": torch.arange(5),
    } | changes


@pytest.mark.parametrize(
    ("name", "value", "error", "expected"),
    [
        ("left", torch.ones(4), ValueError, r"shape \[N, H\]"),
        ("left", torch.ones(0, 4), ValueError, "N, H >= 1"),
        ("left", torch.ones(3, 4, dtype=torch.int64), TypeError, "floating-point"),
        ("right", torch.ones(5, 3), ValueError, r"shape \[M, 4\]"),
        ("right", torch.ones(5, 4, device="meta"), ValueError, "device, cpu"),
        ("weight", torch.ones(1, 4), ValueError, r"shape \[4\]"),
        ("bias", torch.ones(1), ValueError, r"shape \[\]"),
        ("bias", 0.0, TypeError, "floating-point tensor"),
        ("left_ids", torch.arange(3, dtype=torch.int32), TypeError, "int64"),
        ("left_ids", torch.arange(3, device="meta"), ValueError, "device, cpu"),
        ("right_ids", torch.arange(3), ValueError, r"shape \[5\]"),
        ("backend", "cuda", ValueError, "'auto', 'triton', 'cpu', 'reference'"),
    ],
)
def test_an_error_names_the_argument_and_what_was_expected(name, value, error, expected):
    with pytest.raises(error, match=f"^{name} must .*{expected}"):
        pairwise_contrastive_loss(**arguments(**{name: value}))


@pytest.mark.parametrize(
    ("device", "has_triton", "expected"),
    [
        ("cpu", True, "cpu"),
        ("cuda:1", True, "triton"),
        ("cuda", False, "reference"),
        ("mps", True, "reference"),
    ],
)
def test_auto(monkeypatch, device, has_triton, expected):
    monkeypatch.setattr(_backends, "_HAS_TRITON", has_triton)
    assert resolve_backend(device) == expected


@pytest.mark.parametrize(
    ("device", "backend", "has_triton", "reason"),
    [
        ("cuda", "cpu", True, "needs CPU tensors"),
        ("cpu", "triton", True, "needs CUDA tensors"),
        ("cuda", "triton", False, "not installed"),
    ],
)
def test_a_named_backend_that_cannot_run_raises(monkeypatch, device, backend, has_triton, reason):
    monkeypatch.setattr(_backends, "_HAS_TRITON", has_triton)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(RuntimeError, match=reason):
        resolve_backend(device, backend)


@pytest.fixture
def start_triton(monkeypatch):
    """A stub of a GPU, and of the call that starts Triton on it."""
    runtime = Mock()
    monkeypatch.setitem(sys.modules, "triton.runtime", runtime)
    monkeypatch.setattr(_backends, "_HAS_TRITON", True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    _backends._try_triton.cache_clear()
    yield runtime.driver.active.get_current_target
    _backends._try_triton.cache_clear()


@pytest.mark.parametrize(
    "error", [RuntimeError("Failed to find C compiler"), PermissionError("/.triton")]
)
def test_a_triton_that_cannot_start_gives_way_with_advice(start_triton, error):
    start_triton.side_effect = error
    with pytest.warns(UserWarning, match=f"fall back.*install gcc.*{error}"):
        assert resolve_backend("cuda") == "reference"
    with pytest.raises(RuntimeError, match=f"install gcc.*{error}"):
        resolve_backend("cuda", "triton")
    assert resolve_backend("cpu") == "cpu"


def test_triton_is_tried_once(start_triton):
    assert [resolve_backend("cuda") for _ in range(2)] == ["triton"] * 2
    assert start_triton.call_count == 1


def test_float64_takes_the_reference_and_passes_gradcheck():
    *features, left_ids, right_ids = arguments().values()
    inputs = [*(x.double().requires_grad_() for x in features), left_ids, right_ids]
    assert torch.autograd.gradcheck(pairwise_contrastive_loss, inputs)
    with pytest.raises(RuntimeError, match="computes in float32"):
        pairwise_contrastive_loss(*inputs, backend="cpu")


@pytest.mark.parametrize("module", [_backends, _pairwise])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


def test_imports_no_compiler_and_runs_without_triton(python):
    script = """
import sys
sys.modules["triton"] = None
import torch, rcrl_kernels
print([name for name in ("numba", "torch._dynamo") if name in sys.modules])
x = torch.zeros(1, 1)
print(rcrl_kernels.pairwise_scores(x, x, x[0], x[0, 0]).item())
print(rcrl_kernels.resolve_backend("cuda"))
"""
    assert python("-c", script).split() == ["[]", "0.5", "reference"]


@pytest.mark.cuda
def test_a_gpu_without_a_c_compiler_takes_the_reference(python, tmp_path):
    script = """
import torch, rcrl_kernels
x = torch.zeros(1, 1, device="cuda")
print(rcrl_kernels.pairwise_scores(x, x, x[0], x[0, 0]).item())
print(rcrl_kernels.resolve_backend("cuda"))
"""
    printed = python("-c", script, CC=str(tmp_path / "absent"), TRITON_CACHE_DIR=str(tmp_path))
    assert printed.split() == ["0.5", "reference"]
