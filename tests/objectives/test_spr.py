import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict
from torch.nn.functional import one_hot

from rcrl_modules import SPRLoss

ROWS, WIDTH, ACTIONS = 5, 4, 3


def rollouts(lengths, steps, discrete):
    """NaN stands beyond each row's end."""
    valid = torch.arange(steps) < torch.tensor(lengths)[:, None]

    def values(*shape):
        x = torch.randn(ROWS, steps, *shape).double()
        x[~valid] = torch.nan
        return x

    future = {
        "action": torch.randint(ACTIONS, valid.shape) if discrete else values(ACTIONS),
        "reward": 5 * values(),
        "target_features": values(WIDTH).requires_grad_(),
        "valid": valid,
    }
    rows = {
        "features": torch.randn(ROWS, WIDTH).double().requires_grad_(),
        "next": {"target_features": torch.randn(ROWS, WIDTH).double().requires_grad_()},
        "future": TensorDict(future, batch_size=valid.shape),
    }
    return TensorDict(rows, batch_size=ROWS)


def plain(loss, row):
    def distance(x, y):
        is_squared = loss.distance == "squared"
        return ((x - y) ** 2).mean() if is_squared else 1 - x @ y / x.norm() / y.norm()

    latent, errors, reward_errors = row["features"], [], []
    for step in row["future"][row["future", "valid"]]:
        action = step["action"] if step["action"].ndim else one_hot(step["action"], ACTIONS)
        latent = latent + loss.transition(torch.cat([latent, action]))
        errors.append(distance(latent, step["target_features"]))
        squashed = math.copysign(math.log(1 + abs(step["reward"])), step["reward"])
        reward_errors.append((loss.reward_head(latent)[0] - squashed) ** 2)
    last = distance(latent, row["next", "target_features"])
    latent_error = sum(errors) / len(errors) if loss.every_step else last
    return latent_error + loss.reward_weight * sum(reward_errors) / len(errors)


@given(
    lengths=st.lists(st.integers(1, 3), min_size=ROWS, max_size=ROWS),
    discrete=st.booleans(),
    every_step=st.booleans(),
    distance=st.sampled_from(["squared", "cosine"]),
)
def test_values_and_gradients_are_a_plain_loops(lengths, discrete, every_step, distance):
    options = {"every_step": every_step, "distance": distance, "reward_weight": 0.5}
    loss = SPRLoss(WIDTH, ACTIONS, steps=3, hidden_features=8, reduction="none", **options).double()
    batch = rollouts(lengths, 3, discrete)
    found = loss(batch)["loss_spr"]
    expected = torch.stack([plain(loss, row) for row in batch])
    torch.testing.assert_close(found, expected)
    inputs = [batch["features"], *loss.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), inputs, retain_graph=True) for x in (found, expected))
    )
    found.sum().backward()
    assert batch["next", "target_features"].grad is None
    assert batch["future", "target_features"].grad is None


def test_a_plain_transition_is_a_rollout_of_one_step_with_any_form_of_action():
    batch, loss = rollouts([1] * ROWS, 1, True), SPRLoss(WIDTH, ACTIONS).double()
    expected = torch.stack([plain(loss, row) for row in batch]).mean()
    index, after = batch["future", "action"], batch["next", "target_features"]
    for action in (index, index[:, 0], one_hot(index[:, 0], ACTIONS)):
        found, *_ = loss(batch["features"], after, action, batch["future", "reward"])
        torch.testing.assert_close(found, expected)


def test_without_the_reward_head_it_reads_no_reward():
    loss = SPRLoss(WIDTH, 1, reward_weight=0)
    for parameter in loss.parameters():
        parameter.data.zero_()  # So it predicts no change.
    rows = {"features": torch.tensor([[3.0, 4, 0, 0]]), "action": torch.ones(1, 1)}
    rows["next"] = {"target_features": torch.tensor([[2.0, 0, 0, 0]])}
    out = loss(TensorDict(rows, batch_size=1))
    assert set(out.keys()) == set(loss.out_keys) == {"loss_spr", "spr_latent_error"}
    assert out["loss_spr"].item() == pytest.approx(1 - 3 / 5)


def test_a_batch_of_another_form_is_refused():
    batch = rollouts([3] * ROWS, 3, False)
    with pytest.raises(ValueError, match=r"batch size \[5, 2\], for steps=2"):
        SPRLoss(WIDTH, ACTIONS, steps=2)(batch)
    with pytest.raises(ValueError, match=r"actions must have shape \[5, 3, 2\]"):
        SPRLoss(WIDTH, 2, steps=3)(batch)
    with pytest.raises(ValueError, match="not as many steps ahead"):
        SPRLoss(WIDTH, ACTIONS, steps=3).double()(batch.copy().set("steps_to_next_obs", [1] * 5))
    with pytest.raises(KeyError, match="slow copy"):
        SPRLoss(WIDTH, ACTIONS, steps=3).double()(batch.exclude("next"))
