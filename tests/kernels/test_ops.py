"""The kernels under PyTorch's compiler, tracers and transforms."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from rcrl_kernels import pairwise_contrastive_loss, pairwise_scores


def step(features, ids, backend, function=pairwise_contrastive_loss):
    leaves = [x.detach().requires_grad_() for x in features]
    out = function(*leaves, *ids, backend=backend)
    return [out.detach(), *torch.autograd.grad(out.square().sum(), leaves)]


@pytest.mark.parametrize("loss", [True, False], ids=["loss", "scores"])
def test_opcheck(kernel, loss):
    features, ids = kernel.inputs(3, 5, 6)
    ids = ids if loss else [None, None]
    forward, backward = torch.ops.rcrl.pairwise_forward, torch.ops.rcrl.pairwise_backward
    out, slope = forward(*features, *ids, kernel.backend)
    results = torch.library.opcheck(backward, (out, slope, *features[:3], kernel.backend))
    assert set(results.values()) == {"SUCCESS"}
    leaves = [x.requires_grad_() for x in features]
    results = torch.library.opcheck(forward, (*leaves, *ids, kernel.backend))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("function", [pairwise_contrastive_loss, pairwise_scores])
def test_compiles_without_a_graph_break(kernel, function):
    # On a CPU, Inductor would add only the need for a C++ compiler.
    compiler = "inductor" if kernel.device == "cuda" else "aot_eager"
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=compiler)
    for n in (4, 7):
        features, ids = kernel.inputs(n, 5, 6)
        ids = [] if function is pairwise_scores else ids
        actual = step(features, ids, kernel.backend, compiled)
        torch.testing.assert_close(actual, step(features, ids, kernel.backend, function))


def test_a_tracer_records_both_kernels(kernel):
    graph = make_fx(lambda *inputs: step(*inputs, kernel.backend))(*kernel.inputs(3, 5, 6))
    other = kernel.inputs(3, 5, 6, seed=1)
    torch.testing.assert_close(graph(*other), step(*other, kernel.backend))


def test_needs_no_values_on_the_host(kernel):
    # Fake tensors hold no data, so .item() or a branch on a value would raise.
    with FakeTensorMode():
        features = [torch.ones(size, device=kernel.device) for size in [(3, 6), (5, 6), (6,), ()]]
        ids = [torch.ones(size, dtype=torch.int64, device=kernel.device) for size in (3, 5)]
        results = step(features, ids, kernel.backend)
    assert [x.shape for x in results] == [(3,), (3, 6), (5, 6), (6,), ()]


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap(kernel):
    (left, *others), _ = kernel.inputs(6, 5, 4)
    batched = torch.vmap(lambda x: pairwise_scores(x, *others, backend=kernel.backend))
    expected = pairwise_scores(left, *others, backend="reference")
    torch.testing.assert_close(batched(left.view(2, 3, 4)), expected.view(2, 3, 5))


def test_backward_can_run_twice_after_the_scores_change_in_place(kernel):
    (left, *others), _ = kernel.inputs(3, 5, 4)
    total = pairwise_scores(left.requires_grad_(), *others, backend=kernel.backend).mul_(2).sum()
    (expected,) = torch.autograd.grad(
        pairwise_scores(left, *others, backend="reference").sum(), left
    )
    for _ in range(2):
        torch.testing.assert_close(
            torch.autograd.grad(total, left, retain_graph=True)[0], 2 * expected
        )


def test_second_derivatives_are_refused(kernel):
    (left, *others), _ = kernel.inputs(3, 5, 4)
    total = pairwise_scores(left.requires_grad_(), *others, backend=kernel.backend).sum()
    with pytest.raises(RuntimeError, match="backend='reference'"):
        torch.autograd.grad(total, left, create_graph=True)


def by_jvp(function, x, tangent):
    return torch.func.jvp(function, (x,), (tangent,))[1]


def by_jacfwd(function, x, tangent):
    return torch.tensordot(torch.func.jacfwd(function)(x), tangent, x.ndim)


def by_jvp_of_vmap(function, x, tangent):
    return by_jvp(torch.vmap(function), x[None], tangent[None])[0]


def by_dual_tensor(function, x, tangent):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, tangent))).tangent


@pytest.mark.parametrize("derive", [by_jvp, by_jacfwd, by_jvp_of_vmap, by_dual_tensor])
@pytest.mark.parametrize("function", [pairwise_contrastive_loss, pairwise_scores])
def test_forward_mode_matches_a_finite_difference_or_is_refused(kernel, function, derive):
    (left, *others), ids = kernel.inputs(3, 5, 4)
    others += [] if function is pairwise_scores else ids
    tangent = torch.randn_like(left)
    above, below = (function(left + h * tangent.double(), *others) for h in (1e-6, -1e-6))
    found = derive(lambda x: function(x, *others), left, tangent)
    torch.testing.assert_close(found, ((above - below) / 2e-6).float())
    with pytest.raises(RuntimeError, match="no forward-mode derivative"):
        derive(lambda x: function(x, *others, backend=kernel.backend), left, tangent)


def test_a_tangent_on_the_upstream_gradient_is_refused(kernel):
    (left, *others), _ = kernel.inputs(3, 5, 4)
    scores = pairwise_scores(left.requires_grad_(), *others, backend=kernel.backend)
    ones = torch.ones_like(scores)
    with pytest.raises(RuntimeError, match="backend='reference'"):
        by_dual_tensor(lambda upstream: torch.autograd.grad(scores, left, upstream)[0], ones, ones)


@pytest.mark.cuda
def test_a_cuda_graph_captures_forward_and_backward():
    features = [torch.randn(size, device="cuda") / 4 for size in [(70, 256), (90, 256), (256,), ()]]
    ids = [torch.randint(5, (size,), device="cuda") for size in (70, 90)]
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(features, ids, "triton")
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = step(features, ids, "triton")
    features[0].mul_(-1)
    ids[0].copy_(ids[0].flip(0))
    graph.replay()
    torch.testing.assert_close(captured, step(features, ids, "triton"), rtol=0, atol=0)
