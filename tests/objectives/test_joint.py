from unittest.mock import Mock

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.objectives import LossModule

from rcrl_modules import JointLoss, PairDiscriminator, RCRLLoss
from rcrl_modules.objectives import joint


class Linear(LossModule):
    """own * (slope . features), summed over its keys: its gradient at the features is known."""

    def __init__(self, name, slope, in_keys=("features",)):
        super().__init__()
        self.in_keys, self.out_keys = list(in_keys), [f"loss_{name}", name]
        self.slope, self.own = torch.tensor(slope), nn.Parameter(torch.tensor(1.0))

    def forward(self, batch):
        loss = self.own * sum((batch[key] @ self.slope).sum() for key in self.in_keys)
        batch["td_error"] = torch.full(batch.shape, float(self.slope[0]))
        return TensorDict(dict(zip(self.out_keys, [loss, loss.detach()], strict=True)))


def run(aux_slope, **arguments):
    """The RL gradient is (3, 4), of norm 5, on one row of ones."""
    aux = Linear("aux", aux_slope)
    encoder = TensorDictModule(nn.Identity(), ["x"], ["features"])
    loss = JointLoss(Linear("rl", [3.0, 4.0]), {"aux": aux}, encoder, **arguments)
    x = torch.ones(1, 2, requires_grad=True)
    out = loss(TensorDict(x=x, batch_size=1))
    (out["loss_rl"] + out["loss_aux"]).backward()
    return x.grad[0].tolist(), aux.own.grad.item(), loss.gradient_shares["aux"].item()


@pytest.mark.parametrize(
    ("aux_slope", "arguments", "features", "own", "share"),
    [
        (0.01, {}, 4.01, 0.01, 0.002),
        (0.01, {"weights": {"aux": 10}}, 4.1, 0.1, 0.02),
        (0.01, {"gradient_ratio": 0.3}, 5.5, 0.01, 0.3),
        (50.0, {"gradient_ratio": 0.3}, 5.5, 50.0, 0.3),
        (0.01, {"gradient_ratio": 0.3, "weights": {"aux": 2}}, 7.0, 0.02, 0.6),
        (0.01, {"gradient_ratio": 0.3, "weights": {"aux": 0}}, 4.0, 0.0, 0.0),
        (1e-6, {"gradient_ratio": 0.3}, 4.01, 1e-6, 0.002),  # At the cap.
        (0.0, {"gradient_ratio": 0.3}, 4.0, 0.0, 0.0),
    ],
)
def test_weight_and_gradient_ratio(aux_slope, arguments, features, own, share):
    found = run([0.0, aux_slope], **arguments)
    assert found == (pytest.approx([3.0, features]), pytest.approx(own), pytest.approx(share))


def test_the_encoder_runs_once_on_what_is_read():
    calls = []

    def encode(x):
        calls.append((x[0, 0].item(), torch.is_grad_enabled()))
        return x

    partner = ["features", ("positive", "features")]
    loss = JointLoss(
        Linear("rl", [1.0, 0.0], ["features", ("next", "features")]),
        {"a": Linear("a", [2.0, 0.0], partner), "b": Linear("b", [3.0, 0.0], partner)},
        TensorDictModule(encode, ["x"], ["features"]),
        weights={"b": 0.5},
    )
    batch = TensorDict(x=torch.ones(1, 2), batch_size=1)
    for value, name in enumerate(["positive", "negative", "next"], start=2):
        batch[name, "x"] = torch.full((1, 2), float(value))
    keys = set(batch.keys(True, True))
    out = loss(batch)
    assert calls == [(1, True), (2, True), (4, False)]
    assert {key: value.item() for key, value in out.items()} == {
        **{"loss_rl": 5, "loss_a": 6, "loss_b": 4.5},
        **{"rl": 5, "a": 6, "b": 9},
    }
    assert set(loss.in_keys) == keys - {("negative", "x")}
    assert set(loss.out_keys) == set(out.keys())
    assert set(batch.keys(True, True)) == keys | {"td_error"}
    assert batch["td_error"] == 1  # The RL loss's, not an auxiliary one's.


def test_bad_arguments_are_named():
    rl, aux = Linear("rl", [1.0]), {"aux": Linear("rl", [1.0])}
    with pytest.raises(ValueError, match="need the shared `encoder`"):
        JointLoss(rl, aux, gradient_ratio=0.3)
    with pytest.raises(ValueError, match="must be one of aux; got 'rcrl'"):
        JointLoss(rl, aux, weights={"rcrl": 1.0})
    with pytest.raises(KeyError, match="two losses write 'loss_rl'"):
        JointLoss(rl, aux)(TensorDict(features=torch.ones(1, 1), batch_size=1))
    with pytest.raises(TypeError, match="must map names to losses"):
        JointLoss(rl, aux["aux"])


def test_a_loss_with_its_own_encoder_cannot_escape_the_balance_unnoticed():
    def run(rl_reads, aux_reads, **arguments):
        encoder = TensorDictModule(nn.Identity(), ["x"], ["features"])
        rl, aux = Linear("rl", [1.0], [rl_reads]), Linear("aux", [1.0], [aux_reads])
        loss = JointLoss(rl, {"aux": aux}, encoder, **arguments)
        out = loss(TensorDict(x=torch.ones(1, 1, requires_grad=True), batch_size=1))
        (out["loss_rl"] + out["loss_aux"]).backward()
        return loss.gradient_shares["aux"]

    assert run("features", "x").isnan()
    with pytest.raises(ValueError, match="must read the shared encoder's 'features'"):
        run("features", "x", gradient_ratio=0.3)
    with pytest.raises(ValueError, match="must read the shared encoder's 'features'"):
        run("x", "features")


def test_online_and_target_features_have_keys_of_their_own():
    online, target = (
        TensorDictModule(lambda x, factor=factor: factor * x, ["x"], [key])
        for factor, key in ((2, "features"), (10, "target_features"))
    )
    seen = {}

    class Spy(Linear):
        def forward(self, batch):
            seen[self.out_keys[1]] = [
                (batch[key].flatten()[0].item(), batch[key].requires_grad) for key in self.in_keys
            ]
            return super().forward(batch)

    keys = [("next", "features"), ("next", "target_features"), ("future", "features")]
    loss = JointLoss(
        Spy("rl", [1.0, 0.0], ["features", ("next", "features")]),
        {"aux": Spy("aux", [1.0, 0.0], [*keys, "target_features"])},
        online,
        next_encoder=TensorDictModule(lambda x: 100 * x, ["x"], ["features"]),
        target_encoder=target,
    )
    x = torch.ones(1, 2, requires_grad=True)
    future = TensorDict(x=5 * x.expand(1, 4, 2), batch_size=(1, 4))
    loss(TensorDict(x=x, next={"x": 3 * x}, future=future, batch_size=1))
    assert seen == {
        "rl": [(2, True), (300, False)],
        "aux": [(6, True), (30, False), (10, True), (10, False)],
    }


def test_each_loss_has_its_own_ratio_which_also_scales_the_encoders_other_outputs():
    encoder = TensorDictModule(lambda x, y: (x, y), ["x", "y"], ["features", "other"])
    aux = {"a": Linear("a", [0.0, 2.0], ["features", "other"]), "b": Linear("b", [1.0, 0.0])}
    loss = JointLoss(Linear("rl", [3.0, 4.0]), aux, encoder, gradient_ratio={"a": 0.1})
    x, y = (torch.ones(1, 2, requires_grad=True) for _ in "xy")
    out = loss(TensorDict(x=x, y=y, batch_size=1))
    (out["loss_rl"] + out["loss_a"] + out["loss_b"]).backward()
    assert (x.grad.tolist(), y.grad.tolist()) == ([[4.0, 4.5]], [[0.0, 0.5]])


def test_a_loss_that_detaches_the_features_is_found_out():
    class Detaching(Linear):
        def forward(self, batch):
            return super().forward(batch.set("features", batch["features"].detach()))

    def run(**arguments):
        encoder = TensorDictModule(nn.Linear(1, 1), ["x"], ["features"])
        loss = JointLoss(
            Detaching("rl", [1.0]), {"aux": Linear("aux", [1.0])}, encoder, **arguments
        )
        with torch.no_grad():  # This call cannot tell.
            loss(TensorDict(x=torch.ones(1, 1), batch_size=1))
        return [loss(TensorDict(x=torch.ones(1, 1), batch_size=1)) for _ in range(2)]

    with pytest.raises(ValueError, match="Detaching passes no gradient"):
        run(gradient_ratio=0.3)
    with pytest.warns(UserWarning, match="Detaching passes no gradient") as caught:
        run()
    assert len(caught) == 1


def test_stored_features_never_stand_in_for_an_encoders():
    online, target = (
        TensorDictModule(lambda x, factor=factor: factor * x, ["x"], [key], inplace=False)
        for factor, key in ((2, "features"), (10, "target_features"))
    )
    rl = Linear("rl", [1.0], ["features", ("next", "features")])
    aux = {"aux": Linear("aux", [1.0], [("next", "target_features")])}
    one, zero = torch.ones(1, 1), torch.zeros(1, 1)
    rows = TensorDict(x=one, features=zero, target_features=zero, batch_size=1)
    out = JointLoss(rl, aux, online, target_encoder=target)(rows.copy().set("next", rows))
    assert (out["loss_rl"], out["loss_aux"]) == (4, 10)


def paired():
    """A loss, and a batch in which the partners under "positive" and "other" differ."""
    aux = RCRLLoss(PairDiscriminator(2, 4))
    aux.set_keys(embedding="features")
    encoder = TensorDictModule(lambda x: (x.clone(), -x), ["x"], ["features", "negated"])
    loss = JointLoss(Linear("rl", [1.0, 0.0]), {"rcrl": aux}, encoder)
    x = torch.tensor([[1.0, 0.0], [2.0, 3.0]], requires_grad=True)
    rows = TensorDict(x=x, segment_id=torch.arange(2), batch_size=2)
    return loss, rows.copy().update({"positive": rows, "other": rows.copy().set("x", x.flip(0))})


def test_keys_are_routed_once_and_again_after_set_keys(monkeypatch):
    monkeypatch.setattr(joint, "find_routes", find_routes := Mock(wraps=joint.find_routes))
    loss, batch = paired()
    before = [loss(batch)["loss_rcrl"] for _ in range(2)]
    assert loss.gradient_shares.keys() == {"rcrl"}
    assert find_routes.call_count == 1

    swapped = loss(batch.copy().set("positive", batch["other"]))["loss_rcrl"]
    loss.aux_losses["rcrl"].set_keys(positive="other")
    assert loss(batch)["loss_rcrl"] == swapped != before[0]
    assert ("other", "x") in loss.in_keys

    loss.set_keys(features="negated")
    with pytest.raises(ValueError, match="must read the shared encoder's 'negated'"):
        loss(batch)
    loss.rl_loss.in_keys = ["negated"]
    loss.aux_losses["rcrl"].set_keys(embedding="negated")
    assert loss(batch)["loss_rl"] == -3


def test_it_compiles_once_and_follows_set_keys():
    torch.compiler.reset()
    loss, batch = paired()
    loss.rl_loss.forward = lambda rows: TensorDict(loss_rl=rows["features"].sum())
    compiled = torch.compile(loss, fullgraph=True, backend="eager")
    before = compiled(batch)["loss_rcrl"]
    loss(batch)
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled(batch)
    loss.aux_losses["rcrl"].set_keys(positive="other")
    assert compiled(batch)["loss_rcrl"] == loss(batch)["loss_rcrl"] != before


def test_an_auxiliary_loss_may_be_a_plain_module():
    aux = TensorDictModule(lambda x: 2 * x, ["features"], ["loss_aux"], inplace=False)
    out = JointLoss(Linear("rl", [1.0]), {"aux": aux})(TensorDict(features=torch.ones(1, 1)))
    assert out["loss_aux"] == 2
