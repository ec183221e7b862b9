import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict
from torch import nn
from torchrl.data import Categorical
from torchrl.modules import DistributionalQValueActor
from torchrl.objectives import DistributionalDQNLoss, HardUpdate

from rcrl_modules.models.rainbow import DuelingHead, RainbowArchitecture
from rcrl_modules.objectives.rainbow import RainbowLoss, project

SUPPORT = torch.linspace(-10, 10, 51)


def plain_projection(probabilities, reward, discount):
    out = [0.0] * 51
    for atom, probability in enumerate(probabilities):
        position = (min(max(reward + discount * (0.4 * atom - 10), -10), 10) + 10) / 0.4
        below = min(math.floor(position), 49)
        out[below] += probability * (below + 1 - position)
        out[below + 1] += probability * (position - below)
    return out


def make_loss(discount=0.9, **arguments):
    architecture = RainbowArchitecture(
        convs="data_efficient",
        action_embedding=False,
        hidden=8,
        atoms=51,
        value_limit=10.0,
        noise_scale=0.5,
        evaluation_epsilon=0.0,
    )
    loss = RainbowLoss(DuelingHead(6, 3, architecture), discount, **arguments)
    for parameter in loss.parameters():  # The target too, so that double Q matters.
        nn.init.normal_(parameter, std=0.5)
    return loss


def make_batch(size):
    after, terminated = torch.randn(size, 6), torch.rand(size, 1) < 0.3
    return TensorDict(
        features=torch.randn(size, 6),
        action=torch.randint(3, (size,)),
        steps_to_next_obs=torch.randint(1, 21, (size, 1)),
        next={
            "features": after,
            "target_features": after,
            "reward": torch.tensor([0.0, 0.4, -2.0, 1.0, 30.0])[torch.randint(5, (size, 1))],
            "terminated": terminated,
            "done": terminated,
        },
        batch_size=size,
    )


@given(
    reward=st.sampled_from([0.0, 0.4, -2.0, 10.0, -10.0]) | st.floats(-25, 25),
    discount=st.sampled_from([0.0, 1.0]) | st.floats(0, 1),
)
def test_the_projection_matches_a_plain_loop_also_on_atoms(reward, discount):
    torch.manual_seed(0)
    probabilities = torch.randn(1, 51).softmax(-1)
    found = project(probabilities, torch.tensor([reward]), torch.tensor([discount]), SUPPORT)[0]
    expected = plain_projection(probabilities[0].tolist(), reward, discount)
    assert found.tolist() == pytest.approx(expected, abs=1e-5)


class AtomsFirst(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.head = head

    def forward(self, features):
        return self.head(features).mT


@pytest.mark.parametrize("steps_shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("discount", [0.9, 1.0])
@pytest.mark.parametrize("size", [32, 51])
def test_the_loss_matches_torchrls(size, discount, steps_shape):
    ours, batch = make_loss(discount).eval(), make_batch(size)
    actor = DistributionalQValueActor(
        AtomsFirst(ours.head), SUPPORT, in_keys=["features"], spec=Categorical(3)
    )
    stock = DistributionalDQNLoss(actor, gamma=discount, delay_value=True, reduction="none")
    HardUpdate(stock)
    targets = stock.target_value_network_params["module", "0", "module", "head"]
    for name, weight in ours.target_head.named_parameters():
        targets[tuple(name.split("."))].data.copy_(weight)
    expected = stock(batch.clone())["loss"]
    batch["steps_to_next_obs"] = batch["steps_to_next_obs"].view(steps_shape)
    ours(batch)
    torch.testing.assert_close(batch["td_error"], expected, atol=2e-4, rtol=1e-4)


def test_weights_are_divided_by_their_maximum_and_spare_the_priorities():
    loss, batch = make_loss(), make_batch(2)
    loss(batch)
    first, second = batch["td_error"].tolist()
    weighted = loss(batch.set("priority_weight", torch.tensor([4.0, 1.0])))
    assert weighted["loss_rainbow"].item() == pytest.approx((first + second / 4) / 2)
    assert batch["td_error"].tolist() == [first, second]


def test_sigma_gets_a_gradient_and_the_target_none():
    loss, batch = make_loss(), make_batch(32)
    loss.head.redraw_noise()
    batch["next", "features"].requires_grad_()
    loss(batch)["loss_rainbow"].backward()
    assert all(parameter.grad.any() for parameter in loss.head.parameters())
    assert all(parameter.grad is None for parameter in loss.target_head.parameters())
    assert batch["next", "features"].grad is None
