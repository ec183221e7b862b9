"""A recurrent encoder must give each row the features that it gave while acting."""

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule as Mod
from tensordict.nn import TensorDictSequential as Seq
from torch import nn
from torchrl.modules import GRUModule, LSTMModule, QValueActor, TransformerModule
from torchrl.objectives import DQNLoss, LossModule

from rcrl_modules import CURLLoss, JointLoss, PairDiscriminator, RCRLLoss

SLICES = torch.tensor([5, 6, 7, 0, 1, 2])
SCATTERED = torch.tensor([3, 0, 7, 1, 6, 2])


@pytest.fixture(params=[LSTMModule, GRUModule])
def encoder(request):
    return request.param(input_size=3, hidden_size=4, in_key="observation", out_key="features")


@torch.no_grad()
def act(encoder):
    """Nine steps of an episode, taken one at a time, with the features and states of each."""
    state, steps = {key: torch.zeros(1, 4) for key in encoder.in_keys[1:-1]}, []
    for t in range(10):
        step = encoder(
            TensorDict(**state, observation=torch.randn(3), is_init=torch.tensor([t == 0]))
        )
        state = dict(step.pop("next").items())
        steps.append(step.set("segment_id", torch.tensor(t // 2)))
    steps = torch.stack(steps)
    return steps[:-1].set("next", steps[1:])


def sample(steps, index):
    """With "is_init" as a slice sampler sets it."""
    batch = steps[index].set("positive", steps[SCATTERED.flip(0)])
    if index is SLICES:
        batch["is_init"][0] = True
    return batch


@pytest.mark.parametrize("index", [SLICES, SCATTERED], ids=["slices", "scattered"])
@pytest.mark.parametrize("shape", [(6,), (2, 3)], ids=str)
def test_rcrl(encoder, shape, index):
    batch, discriminator = sample(act(encoder), index).view(shape), PairDiscriminator(4)
    stored, encoded = (RCRLLoss(discriminator, e, reduction="none") for e in (None, encoder))
    for loss in (stored, encoded):
        loss.set_keys(embedding="features")
    with torch.no_grad():
        torch.testing.assert_close(encoded(batch)["loss_rcrl"], stored(batch)["loss_rcrl"])


def test_curl(encoder):
    batch = act(encoder)[SCATTERED].set("pixels", torch.zeros(6, 1, 2, 2))
    loss = CURLLoss(Seq(Mod(nn.Identity(), ["pixels"], ["unused"]), encoder), 4, reduction="none")
    logits = batch["features"] @ loss.bilinear @ batch["features"].T
    torch.testing.assert_close(loss(batch)["loss_curl"], -logits.log_softmax(1).diag())


class Echo(LossModule):
    """Returns what it reads."""

    def __init__(self, name, in_keys):
        super().__init__()
        self.name, self.in_keys = name, in_keys

    def forward(self, batch):
        return TensorDict(
            {self.name: batch.select(*self.in_keys), f"loss_{self.name}": batch["features"].sum()}
        )


@pytest.mark.parametrize("shape", [(6,), (2, 3)], ids=str)
def test_a_shared_encoder(encoder, shape):
    batch, keys = sample(act(encoder), SLICES).view(shape), ["features", ("next", "features")]
    rl, aux = Echo("rl", keys), Echo("aux", [*keys, ("positive", "features")])
    observation = batch["observation"].requires_grad_()
    out = JointLoss(rl, {"aux": aux}, encoder)(batch.exclude(*aux.in_keys))
    for loss in (rl, aux):
        for key in loss.in_keys:
            torch.testing.assert_close(out[loss.name][key], batch[key], msg=f"{loss.name}: {key}")
    # The RL loss learns through time, within a slice.
    (gradient,) = torch.autograd.grad(out["rl", "features"].reshape(6, 4)[4].sum(), observation)
    assert gradient.reshape(6, 3).any(1).tolist() == [False, False, False, True, True, False]


def test_positives_inside_a_batch_of_sequences_are_refused(encoder):
    head = QValueActor(nn.Linear(4, 2), in_keys=["features"], action_space="one-hot")
    aux = {"rcrl": RCRLLoss(PairDiscriminator(4), pairing="in_batch")}
    for policy, shared in ((head, encoder), (Seq(encoder, head), None)):
        with pytest.raises(ValueError, match=r"in_batch.*recurrent"):
            JointLoss(DQNLoss(policy, action_space="one-hot"), aux, shared)


def test_a_transformer_is_refused():
    encoder = TransformerModule(
        input_size=3,
        hidden_size=4,
        num_layers=1,
        num_heads=1,
        max_seq_len=4,
        in_key="observation",
        out_key="embedding",
    )
    rows = TensorDict(
        observation=torch.zeros(2, 3),
        is_init=torch.ones(2, 1, dtype=torch.bool),
        segment_id=torch.arange(2),
        batch_size=2,
    )
    with pytest.raises(ValueError, match="recurrent encoder must store its state"):
        RCRLLoss(PairDiscriminator(4), encoder)(rows.copy().set("positive", rows))
