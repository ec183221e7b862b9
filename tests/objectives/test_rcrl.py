import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn

from rcrl_modules import PairDiscriminator, RCRLLoss


def rows(ids, width=5):
    ids = torch.tensor(ids)
    embedding = torch.randn(len(ids), width, requires_grad=True)
    return TensorDict(embedding=embedding, segment_id=ids, batch_size=len(ids))


def make_batch():
    batch = rows([1, 1, 2, 3])
    return batch.update({"positive": rows([1, 1, 2, 3]), "negative": rows([1, 3, 3, 9])})


def scrambled_discriminator():
    discriminator = PairDiscriminator(5, 7)
    for parameter in discriminator.parameters():
        nn.init.normal_(parameter, std=0.5)
    return discriminator


def plain_score(d, x, y):
    """The unsplit MLP on one joined pair, in float64."""

    def normed(v):
        v = v.double()
        return (v - v.mean()) / (v.var(correction=0) + 1e-5).sqrt() * d.norm.weight + d.norm.bias

    first = torch.cat([d.left.weight, d.right.weight], 1).double()
    hidden = (first @ torch.cat([normed(x), normed(y)]) + d.left.bias).relu()
    return (hidden @ d.weight.double() + d.bias).sigmoid()


def plain_loss(d, anchor, columns):
    errors = {True: [], False: []}
    for column in columns:
        same = bool(column["segment_id"] == anchor["segment_id"])
        errors[same].append(
            (plain_score(d, anchor["embedding"], column["embedding"]) - int(same)) ** 2
        )
    return sum(sum(side) / len(side) / 2 for side in errors.values() if side)


def test_the_discriminator_is_an_mlp_on_the_joined_pair():
    d, x, y = scrambled_discriminator(), torch.randn(3, 5), torch.randn(4, 5)
    expected = torch.tensor([[plain_score(d, a, b).item() for b in y] for a in x])
    torch.testing.assert_close(d(x, y), expected)


def test_the_discriminator_starts_as_a_distance():
    x = torch.randn(6, 20)
    scores = PairDiscriminator(20)(x, x)
    assert scores.diag().tolist() == pytest.approx([0.7310586] * 6, abs=1e-5)  # sigmoid(1)
    assert scores.fill_diagonal_(0).max() < 0.7


@pytest.mark.parametrize("pairing", ["all_pairs", "triplet", "in_batch"])
@given(st.lists(st.tuples(*[st.integers(0, 2)] * 3), min_size=1, max_size=5))
def test_losses_and_gradients_match_a_plain_loop(pairing, ids):
    torch.manual_seed(0)
    d = scrambled_discriminator()
    anchors, positives, negatives = (rows(column) for column in zip(*ids, strict=True))
    inputs = [part["embedding"] for part in (anchors, positives)]
    batch = anchors.copy().update({"positive": positives, "negative": negatives})
    if pairing == "in_batch":
        positives["segment_id"] = anchors["segment_id"]
        batch = torch.cat([anchors, positives])
    loss = RCRLLoss(d, pairing=pairing, reduction="none")(batch)["loss_rcrl"]
    expected = torch.stack(
        [
            plain_loss(d, a, [positives[i], negatives[i]] if pairing == "triplet" else positives)
            for i, a in enumerate(anchors)
        ]
    ).float()
    torch.testing.assert_close(loss, expected)
    upstream, leaves = torch.rand(len(ids)), [*inputs, *d.parameters()]
    gradients = (torch.autograd.grad(value, leaves, upstream) for value in (loss, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_an_undecided_discriminator_scores_a_quarter():
    d = PairDiscriminator(5)
    nn.init.zeros_(d.weight), nn.init.zeros_(d.bias)
    assert RCRLLoss(d)(make_batch())["loss_rcrl"].item() == pytest.approx(0.25)
    assert RCRLLoss(d, reduction="sum")(make_batch())["loss_rcrl"].item() == pytest.approx(1.0)


def test_an_encoder_makes_the_embeddings_and_the_input_is_unchanged():
    net, d = nn.Linear(5, 5), scrambled_discriminator()
    loss = RCRLLoss(d, TensorDictModule(net, ["observation"], ["embedding"]), pairing="triplet")
    encoded = make_batch()
    raw = encoded.clone()
    for under in [(), ("positive",), ("negative",)]:
        raw.rename_key_((*under, "embedding"), (*under, "observation"))
        encoded[(*under, "embedding")] = net(encoded[(*under, "embedding")])
    before = raw.clone()
    out = loss(raw.lock_())
    assert (raw == before).all()
    assert set(raw.keys(True, True)) == set(loss.in_keys)
    assert list(out.keys()) == loss.out_keys == ["loss_rcrl"]
    torch.testing.assert_close(
        out["loss_rcrl"], RCRLLoss(d, pairing="triplet")(encoded)["loss_rcrl"]
    )
    out["loss_rcrl"].backward()
    assert net.weight.grad.any()
    assert set(net.parameters()) < set(loss.parameters())


def test_keys_can_be_renamed_and_tensors_passed_directly():
    loss, batch = RCRLLoss(scrambled_discriminator()), make_batch()
    expected = loss(batch)["loss_rcrl"]
    arguments = {"_".join(k) if isinstance(k, tuple) else k: batch[k] for k in loss.in_keys}
    assert loss(**arguments) == expected
    loss.set_keys(embedding=("agent", "z"), segment_id="bin", positive="other")
    renamed = TensorDict(batch_size=4)
    for under, part in (((), batch), (("other",), batch["positive"])):
        renamed[(*under, "agent", "z")] = part["embedding"]
        renamed[(*under, "bin")] = part["segment_id"][:, None]
    assert set(renamed.keys(True, True)) == set(loss.in_keys)
    assert loss(renamed)["loss_rcrl"] == expected


def test_leading_batch_dimensions_are_one_batch():
    loss, batch = RCRLLoss(scrambled_discriminator(), reduction="none"), make_batch()
    torch.testing.assert_close(
        loss(batch.view(2, 2))["loss_rcrl"], loss(batch)["loss_rcrl"].view(2, 2)
    )


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda b: b.exclude("positive"), KeyError, "'positive' is missing.*SegmentPairs"),
        (lambda b: b.exclude("negative"), KeyError, "'negative' is missing.*negatives=True"),
        (lambda b: b.exclude("embedding"), KeyError, "'embedding' is missing.*no encoder"),
        (
            lambda b: b.exclude(("positive", "segment_id")),
            KeyError,
            r"\('positive', 'segment_id'\) is missing",
        ),
        (
            lambda b: b.set(("positive", "embedding"), torch.zeros(4, 6)),
            ValueError,
            r"\('positive', 'embedding'\) must have shape \[4, 5\]; got \[4, 6\]",
        ),
        (
            lambda b: b.set("segment_id", torch.zeros(4)),
            TypeError,
            "'segment_id' must hold integer",
        ),
    ],
)
def test_errors_name_the_key(spoil, error, message):
    with pytest.raises(error, match=message):
        RCRLLoss(PairDiscriminator(5), pairing="triplet")(spoil(make_batch()))


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="pairing must be one of all_pairs, triplet"):
        RCRLLoss(PairDiscriminator(5), pairing="pairs")
    with pytest.raises(TypeError, match="encoder must be a TensorDictModule"):
        RCRLLoss(PairDiscriminator(5), nn.Linear(5, 5))


@pytest.mark.parametrize("ids", [[0, 0, 0], [0, 1, 1, 0]])
def test_in_batch_refuses_a_batch_that_is_not_anchors_then_positives(ids):
    with pytest.raises(ValueError, match=r"SegmentPairs\(in_batch=True\)"):
        RCRLLoss(PairDiscriminator(5), pairing="in_batch")(rows(ids))


def test_embeddings_without_a_gradient_give_a_warning():
    with pytest.warns(UserWarning, match="trains no encoder"):
        RCRLLoss(PairDiscriminator(5))(make_batch().detach())
