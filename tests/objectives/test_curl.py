import math
from functools import partial

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn

from rcrl_modules import CURLLoss, random_crop, random_shift


def make_loss(**arguments):
    net = nn.Sequential(nn.Flatten(), nn.Linear(2, 2, bias=False))
    nn.init.eye_(net[1].weight)
    return CURLLoss(TensorDictModule(net, ["pixels"], ["features"]), 2, **arguments), net[1].weight


def test_the_loss_is_a_bilinear_softmax_over_keys():
    loss, _ = make_loss(augmentation=None, reduction="none")
    loss.bilinear.data = torch.tensor([[1.0, 2.0], [0.0, 3.0]])
    batch = TensorDict(features=torch.eye(2), key_view={"pixels": torch.eye(2)}, batch_size=2)
    assert set(loss.in_keys) == set(batch.keys(True, True))
    expected = [math.log(1 + math.exp(2 - 1)), math.log(1 + math.exp(0 - 3))]
    assert loss(batch)["loss_curl"].tolist() == pytest.approx(expected, rel=1e-5)


def test_it_makes_two_views_and_only_the_query_has_a_gradient():
    views = []

    def augmentation(images):
        views.append((images + torch.randn_like(images)).requires_grad_())
        return views[-1]

    loss, weight = make_loss(augmentation=augmentation)
    batch = TensorDict(pixels=torch.randn(4, 1, 1, 2), batch_size=4).lock_()
    loss(batch)["loss_curl"].backward()
    assert [view.grad is not None for view in views] == [True, False]
    assert weight.grad.any()
    assert all(p.grad is None for p in loss.key_encoder.parameters())


def test_the_key_encoder_follows_in_training_only():
    loss, weight = make_loss(momentum=0.75)
    (key_weight,) = loss.key_encoder.parameters()
    weight.data.fill_(5.0)
    batch = TensorDict(pixels=torch.randn(4, 1, 1, 2), batch_size=4)
    with torch.no_grad():
        loss(batch)
    loss.eval()(batch)
    assert key_weight.tolist() == [[1, 0], [0, 1]]
    loss.train()(batch)
    assert key_weight.tolist() == [[2, 1.25], [1.25, 2]]


def test_errors_name_the_key():
    loss, _ = make_loss()
    with pytest.raises(KeyError, match="'pixels' is missing"):
        loss(TensorDict(observation=torch.zeros(4, 2), batch_size=4))
    loss.set_keys(features="hidden")
    with pytest.raises(KeyError, match=r"'hidden' is missing.*set_keys"):
        loss(TensorDict(pixels=torch.zeros(4, 1, 1, 2), batch_size=4))


def watching(in_keys):
    """An encoder whose features are its joints, and the (pixels, joints) that it has been given."""
    seen = []

    class Watcher(nn.Module):
        def forward(self, first, joints=None):
            seen.append((first["pixels"], first["joints"]) if joints is None else (first, joints))
            return seen[-1][1]

    return TensorDictModule(Watcher(), in_keys, ["features"]), seen


def pixels_and_joints(*shape):
    inputs = {"pixels": torch.rand(*shape, 3, 8, 8), "joints": torch.rand(*shape, 6)}
    return TensorDict(**inputs, observation=inputs, batch_size=shape)


@pytest.mark.parametrize("in_keys", [["pixels", "joints"], ["observation"]], ids=str)
@pytest.mark.parametrize("shape", [(4,), (4, 8)], ids=str)
@pytest.mark.parametrize("augmentation", [random_shift, torch.neg])
def test_only_images_are_augmented(augmentation, shape, in_keys):
    (encoder, seen), batch = watching(in_keys), pixels_and_joints(*shape)
    before = batch.clone()
    CURLLoss(encoder, 6, augmentation=augmentation)(batch)
    assert [torch.equal(pixels, before["pixels"]) for pixels, _ in seen] == [False, False]
    assert [torch.equal(joints, before["joints"]) for _, joints in seen] == [True, True]
    assert (batch == before).all()


def test_a_ready_view_may_be_a_tensordict():
    (encoder, seen), view = watching(["observation"]), pixels_and_joints(4)
    loss = CURLLoss(encoder, 6, augmentation=None)
    out = loss(TensorDict(features=torch.zeros(4, 6), key_view=view, batch_size=4))
    assert out["loss_curl"].item() == pytest.approx(math.log(4))
    assert [torch.equal(pixels, view["pixels"]) for pixels, _ in seen] == [True]


@pytest.mark.parametrize("stock", [random_shift, partial(random_crop, size=2)])
def test_without_images_it_needs_an_augmentation_of_your_own(stock):
    encoder = TensorDictModule(nn.Identity(), ["joints"], ["features"])
    batch = TensorDict(joints=torch.eye(2).view(1, 2, 2), batch_size=(1, 2))
    with pytest.raises(ValueError, match=r"needs an image.*'joints': \[2\]"):
        CURLLoss(encoder, 2, augmentation=stock)(batch)
    loss = CURLLoss(encoder, 2, augmentation=lambda joints: 2 * joints)
    nn.init.eye_(loss.bilinear)
    assert loss(batch)["loss_curl"].item() == pytest.approx(math.log(1 + math.exp(-4)), rel=1e-4)
