import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.nn.functional import linear as plain_linear

from rcrl_kernels import _products
from rcrl_kernels._products import Linear, linear, stacked_linear

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
SIZE = st.integers(1, 20)
LAYOUTS = {
    "plain": lambda *shape: torch.randn(shape),
    "transposed": lambda *shape: torch.randn(shape[::-1]).permute(*range(len(shape))[::-1]),
    "sliced": lambda *shape: torch.randn(*shape[:-1], 2 * shape[-1] + 1)[..., 1::2],
    "expanded": lambda *shape: torch.randn(shape[1:]).expand(shape),
}


@pytest.fixture(autouse=True, scope="module")
def _on_any_processor_at_any_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_products, "LARGE", 0)
        patch.setattr(_products, "_is_faster", lambda: True)
        yield


def two_derivatives(function, *given):
    *leaves, upstream = (each.detach().requires_grad_() for each in given)
    out = function(*leaves)
    first = torch.autograd.grad(out, leaves, upstream, create_graph=True)
    second = torch.autograd.grad(sum(each.square().sum() for each in first), leaves[:2])
    return [each.double() for each in (out, *first, *second)]


@given(
    SIZE, SIZE, SIZE, st.lists(st.sampled_from([*LAYOUTS]), min_size=4, max_size=4), st.booleans()
)
def test_it_agrees_with_float64_in_any_layout(rows, inputs, outputs, layouts, is_stacked):
    torch.manual_seed(0)
    shapes = (rows, inputs), (outputs, inputs), (outputs,), (rows, outputs)
    given = [LAYOUTS[k](*[2] * is_stacked, *s) for k, s in zip(layouts, shapes, strict=True)]
    found = two_derivatives(stacked_linear if is_stacked else linear, *given)
    exact = two_derivatives(
        lambda x, w, b: x @ w.mT + b[..., None, :], *(x.double() for x in given)
    )
    torch.testing.assert_close(found, exact, rtol=1e-3, atol=1e-3)


def test_onednn_takes_only_plain_float32():
    x, weight = torch.randn(3, 4), torch.randn(5, 4, requires_grad=True)
    assert linear(x, weight).grad_fn.name() == "_ProductBackward"
    assert torch.equal(
        linear(x.double(), weight.double()), plain_linear(x.double(), weight.double())
    )
    with torch.autocast("cpu", torch.bfloat16):
        assert linear(x, weight).dtype == torch.bfloat16
    each = torch.vmap(lambda w: linear(x, w))(torch.stack([weight, 2 * weight]))
    torch.testing.assert_close(each[1], 2 * plain_linear(x, weight))


@pytest.mark.parametrize("shape", [(), (1,), (1, 5), (3, 1)])
def test_a_bias_that_broadcasts_is_added(shape):
    found = linear(torch.zeros(3, 4), torch.ones(5, 4), torch.full(shape, 2.0))
    assert found.tolist() == [[2.0] * 5] * 3


def test_forward_mode_gives_the_tangent():
    with forward_ad.dual_level():
        x = forward_ad.make_dual(torch.zeros(3, 4), torch.ones(3, 4))
        assert forward_ad.unpack_dual(linear(x, torch.ones(5, 4))).tangent.eq(4).all()


def test_pytorchs_switch_turns_it_off(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert Linear(4, 5)(torch.ones(3, 4)).grad_fn.name() == "AddmmBackward0"


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_the_layer_can_be_traced_and_scripted():
    layer, x = Linear(4, 5), torch.randn(3, 4)
    traced = torch.jit.trace(layer, x)
    torch.jit.save(traced, io.BytesIO())
    for each in (traced, torch.jit.script(layer), torch.fx.symbolic_trace(layer)):
        torch.testing.assert_close(each(x), x @ layer.weight.T + layer.bias)
