"""Every backend against literal numbers and a float64 loop over the rows."""

import math

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rcrl_kernels import pairwise_contrastive_loss, pairwise_scores

both = pytest.mark.parametrize("loss", [True, False], ids=["loss", "scores"])


@pytest.fixture(autouse=True)
def _poison_new_tensors(monkeypatch):
    """Make an element that a kernel reads before writing, or never writes, show as NaN."""

    def poisoned(allocate):
        return lambda x, *args, **kwargs: allocate(x, *args, **kwargs).fill_(
            math.nan if x.is_floating_point() else 0
        )

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned(torch.Tensor.new_empty))
    monkeypatch.setattr(torch, "empty_like", poisoned(torch.empty_like))


def oracle(left, right, weight, bias, left_ids=None, right_ids=None):
    logits = torch.stack([(row + right).relu() @ weight + bias for row in left])
    # Through logsigmoid, whose gradient stays exact where p rounds to 1.
    p, one_minus_p = (torch.nn.functional.logsigmoid(x).exp() for x in (logits, -logits))
    if left_ids is None:
        return p
    losses = []
    for i, row_id in enumerate(left_ids):
        sides = one_minus_p[i, right_ids == row_id], p[i, right_ids != row_id]
        losses.append(sum(side.square().mean() / 2 for side in sides if len(side)))
    return torch.stack(losses)


def differentiate(function, features, ids, upstream=None, **options):
    """Return the output and the four gradients, by default under an uneven upstream gradient."""
    leaves = [x.detach().requires_grad_() for x in features]
    out = function(*leaves, *ids, **options)
    if upstream is None:
        upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    return [out.detach(), *torch.autograd.grad(out, leaves, upstream.to(out))]


def run(target, features, ids, upstream=None):
    function = pairwise_contrastive_loss if ids else pairwise_scores
    return differentiate(function, features, ids, upstream, backend=target.backend)


def assert_matches(target, features, ids, upstream=None, tolerance=1e-4):
    """Each result is within `tolerance` of float64, relative to its own largest element."""
    actual = run(target, features, ids, upstream)
    expected = differentiate(oracle, [x.double() for x in features], ids, upstream)
    names = ["output", "left", "right", "weight", "bias"]
    for name, x, y in zip(names, actual, expected, strict=True):
        assert x.shape == y.shape, name
        assert (x - y).abs().max() <= tolerance * y.abs().max(), name
    return actual


def test_literal_numbers(target):
    # The logits are [[ln 3, 0, -ln 3]], so p is [[3/4, 1/2, 1/4]].
    ln3 = math.log(3)
    values = [[1.0, -1.0]], [[1.0, 0.0], [0.0, 0.0], [-2.0, 0.0]], [ln3, 5.0], -ln3
    features = [torch.tensor(x, device=target.device) for x in values]
    ids = [torch.tensor(x, device=target.device) for x in ([7], [7, 8, 9])]
    assert run(target, features, [])[0].tolist() == [pytest.approx([0.75, 0.5, 0.25], rel=1e-5)]

    out, left, right, weight, bias = run(target, features, ids, torch.ones(1))
    assert out.item() == pytest.approx(1 / 32 + 5 / 64, rel=1e-5)
    # The slopes are [-3/64, 4/64, 3/128], and only unit 0 of columns 0 and 1 is active.
    assert left.flatten().tolist() == pytest.approx([ln3 / 64, 0], rel=1e-5)
    assert right.flatten().tolist() == pytest.approx(
        [-3 * ln3 / 64, 0, ln3 / 16, 0, 0, 0], rel=1e-5
    )
    assert weight.tolist() == pytest.approx([-2 / 64, 0], rel=1e-5)
    assert bias.item() == pytest.approx(5 / 128, rel=1e-5)


@both
@settings(max_examples=5)
@given(n=st.integers(1, 40), m=st.integers(1, 40), hidden=st.integers(1, 40))
@example(n=1, m=1, hidden=1)
@example(n=32, m=32, hidden=256)
@example(n=67, m=261, hidden=9)  # Crosses every tile along N and M.
@example(n=3, m=2, hidden=131)
def test_any_shape(target, loss, n, m, hidden):
    features, ids = target.inputs(n, m, hidden)
    assert_matches(target, features, ids if loss else [])


@both
def test_strided_inputs_and_upstream(target, loss):
    (left, right, weight, bias), (left_ids, right_ids) = target.inputs(10, 14, 32)
    features = [left.t().contiguous().t()[::2, 1:17], right[::2, ::2], weight[::2], bias]
    ids = [left_ids[::2], right_ids[::2]] if loss else []
    assert_matches(target, features, ids, torch.randn(10)[::2] if loss else torch.randn(7, 5).t())
    assert_matches(target, features, ids, torch.ones(()).expand((5,) if loss else (5, 7)))


def test_inputs_that_start_at_odd_addresses(target):
    features, ids = target.inputs(5, 6, 128)
    shifted = [torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x) for x in features + ids]
    assert_matches(target, shifted[:4], shifted[4:])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_accumulates_in_float32(target, dtype):
    features, ids = target.inputs(5, 6, 64)
    features = [x.to(dtype) for x in features]
    out, *grads = assert_matches(target, features, ids, tolerance=torch.finfo(dtype).eps)
    torch.testing.assert_close(out, oracle(*[x.double() for x in features], *ids).float())
    assert {grad.dtype for grad in grads} == {dtype}


@both
def test_autocast_changes_nothing(target, loss):
    features, ids = target.inputs(5, 6, 16)
    features[:2] = [x.bfloat16() for x in features[:2]]
    ids = ids if loss else []
    with torch.autocast(target.device, torch.bfloat16):
        inside = run(target, features, ids)
    torch.testing.assert_close(inside, run(target, features, ids), rtol=0, atol=0)


def test_ids_use_all_64_bits(target):
    features, _ = target.inputs(6, 6, 8)
    ids = torch.tensor([0, 2**32, 2**62, 2**62 + 1, -(2**63), -1], device=target.device)
    small = torch.arange(6, device=target.device)
    out = assert_matches(target, features, [ids, ids])[0]
    assert torch.equal(out, run(target, features, [small, small])[0])


def test_rows_with_no_positive_or_no_negative(target):
    features, _ = target.inputs(2, 5, 8)
    ids = [torch.tensor(x, device=target.device) for x in ([0, 1], [0] * 5)]
    assert_matches(target, features, ids)


@pytest.mark.parametrize("bias", [-25.0, 25.0])
@pytest.mark.parametrize("labels", ["same", "different", "none"])
def test_saturated_logits_keep_their_small_gradients(kernel, bias, labels):
    features, (left_ids, right_ids) = kernel.inputs(3, 4, 8)
    features[3].fill_(bias)
    ids = [] if labels == "none" else [left_ids * 0, right_ids * 0 + (labels == "different")]
    assert_matches(kernel, features, ids)


@pytest.mark.parametrize(("bias", "p"), [(-1e30, 0), (-200, 0), (200, 1), (math.inf, 1)])
def test_logits_past_the_range_of_exp(target, bias, p):
    features, (ids, _) = target.inputs(3, 3, 8)
    features[3].fill_(bias)
    assert (run(target, features, [])[0] == p).all()
    out, *grads = run(target, features, [ids * 0, ids * 0])
    assert (out == (1 - p) / 2).all()
    assert not any(grad.any() for grad in grads)


def test_large_inputs_do_not_cancel(target):
    features, ids = target.inputs(5, 6, 16)
    features[0][1, :4] = features[1][2, 4:8] = -1e7
    assert_matches(target, features, ids)


def test_a_large_shared_offset_does_not_change_the_scores(target):
    (left, right, weight, bias), _ = target.inputs(5, 6, 16)
    features = [left + 1e4, right - 1e4, weight, bias]
    expected = oracle(*[x.double() for x in features]).float()
    torch.testing.assert_close(run(target, features, [])[0], expected)


def test_a_unit_at_exactly_zero_is_inactive(target):
    # The discriminator starts with right = -left, so every pair of equal rows is on the kink.
    (left, _, weight, bias), _ = target.inputs(4, 4, 8)
    assert_matches(target, [left, -left, weight, bias], [])


@both
@pytest.mark.parametrize("nan", [math.nan, -math.nan], ids=["plus", "minus"])
@pytest.mark.parametrize("index", range(4), ids=["left", "right", "weight", "bias"])
def test_nan_in_gives_nan_out(target, loss, nan, index):
    features, ids = target.inputs(3, 5, 4)
    features[index].view(-1)[-1] = nan
    ids = ids if loss else []
    out, *grads = run(target, features, ids)
    assert torch.equal(out.isnan(), oracle(*features, *ids).isnan())
    assert out.isnan().any()
    assert all(grad.isnan().any() for grad in grads)


@both
def test_same_bits_from_run_to_run(target, loss):
    size = 1000 if target.device == "cuda" else 35
    features, ids = target.inputs(size, size, 24)
    first, second = (run(target, features, ids if loss else []) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.cuda
@both
def test_many_tiles_on_cuda(loss):
    sizes = (1025, 256), (1024, 256), (256,), ()
    # Multiples of 1/64, so that float32 and float64 agree on which units are active.
    features = [(torch.randn(size, device="cuda") * 16).round() / 64 for size in sizes]
    ids = [torch.randint(50, size[:1], device="cuda") for size in sizes[:2]] if loss else []
    actual = differentiate(pairwise_contrastive_loss if loss else pairwise_scores, features, ids)
    for x, y in zip(
        actual, differentiate(oracle, [x.double() for x in features], ids), strict=True
    ):
        assert (x - y).abs().max() <= 1e-4 * y.abs().max()


@pytest.mark.cuda
def test_more_than_2_to_the_31_pairs_on_cuda():
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 12 GB of GPU memory")
    n = 47_000
    features = [torch.randn(size, device="cuda") for size in [(n, 4), (n, 4), (4,), ()]]
    ids = torch.randint(50, (n,), device="cuda")
    upstream = (torch.arange(n) >= n - 2).float()
    out, left, *others = differentiate(pairwise_contrastive_loss, features, [ids, ids], upstream)
    last_rows = [x.double() for x in (features[0][-2:], *features[1:])]
    expected = differentiate(oracle, last_rows, [ids[-2:], ids], upstream[-2:])
    for x, y in zip([out[-2:], left[-2:], *others], expected, strict=True):
        assert (x - y).abs().max() <= 1e-4 * y.abs().max()
