import pytest
import torch
from scipy.fft import dctn
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.nn.functional import conv2d

from rcrl_kernels._pixels import channels_last_floats
from rcrl_modules.encoders import CanonicalConvs, DataEfficientConvs, PixelConvs
from rcrl_modules.envs.spaces import Actions, Spaces
from rcrl_modules.models.rainbow import NoisyLinear, RainbowNetwork
from rcrl_modules.models.sac import SACArchitecture, squashed_sample
from rcrl_recipes.compose import compose_plan


def images(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def rainbow(network):
    spaces = Spaces.of_frames([1, 84, 84], Actions(count=9, discrete=True), 4)
    return RainbowNetwork(spaces, compose_plan("rainbow_atari", network).settings.model)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("channels", [3, 4])  # Four have a loop of their own.
def test_the_compiled_layout_equals_a_cast(channels, traced):
    x = images(3, channels, 9, 12)[:, :, 1:, ::2]
    compiled = torch.compile(channels_last_floats, backend="aot_eager", fullgraph=True)
    found = (compiled if traced else channels_last_floats)(x)
    assert torch.equal(found, x.float())
    assert found.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("channels", [3, 4])
def test_an_encoder_follows_the_default_dtype(channels, request):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    assert CanonicalConvs([channels, 84, 84])(images(2, channels, 84, 84)).dtype == torch.float64


def test_an_exported_encoder_needs_no_operator_of_ours():
    encoder, x = CanonicalConvs([4, 84, 84]), images(2, 4, 84, 84)
    exported = torch.export.export(encoder, (x,))
    assert "rcrl" not in " ".join(str(node.target) for node in exported.graph.nodes)
    torch.testing.assert_close(exported.module()(x), encoder(x))


@pytest.mark.parametrize("differences", [False, True])
@pytest.mark.parametrize(  # On one thread, 16 and 32 channels have a kernel of their own.
    ("threads", "channels", "stride"), [(2, 32, 2), (1, 32, 2), (1, 16, 2), (1, 16, 1), (1, 5, 2)]
)
def test_pixel_convs_equal_plain_convolutions(differences, threads, channels, stride, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    model = SACArchitecture(
        image_size=20,
        conv_strides=[stride, 3 - stride, 1],
        conv_channels=channels,
        frame_differences=differences,
        features=1,
        hidden=1,
    )
    convs, x = PixelConvs([9, 20, 20], model), images(3, 9, 24, 24)
    torch.nn.init.normal_(convs.first.bias)
    old, middle, new = (x[..., 2:22, 2:22] / 255).chunk(3, 1)
    y = torch.cat([old - middle, middle - new, new] if differences else [old, middle, new], 1)
    for conv in (convs.first, *convs.rest):
        y = conv(y).relu()
    assert y.shape[1:] == (channels, *[5 if stride == 2 else 6] * 2)
    outputs = convs(x), y.permute(0, 2, 3, 1).flatten(1)
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    upstream = torch.randn_like(outputs[0])
    gradients = (torch.autograd.grad(out, [*convs.parameters()], upstream) for out in outputs)
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("pooling", "kept"), [(1, 1), (3, 3), (9, 4)])
@pytest.mark.parametrize("threads", [1, 2])
def test_pooling_keeps_the_lowest_cosine_coefficients(pooling, kept, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    model = {"image_size": 20, "conv_strides": [2, 2], "conv_channels": 16}
    whole, pooled = (
        PixelConvs([3, 20, 20], SACArchitecture(**model, pooling=k)) for k in (None, pooling)
    )
    pooled.load_state_dict(whole.state_dict())
    maps = whole(x := images(2, 3, 20, 20)).detach().double().view(2, 4, 4, 16).numpy()
    expected = torch.from_numpy(dctn(maps, axes=(1, 2), norm="ortho")[:, :kept, :kept]).flatten(1)
    torch.testing.assert_close(pooled(x).double(), expected, atol=1e-4, rtol=1e-4)
    assert pooled.out_shape.numel() == expected.shape[1]


def test_the_policys_log_probability_matches_torchs():
    loc, scale = torch.randn(50, 3).double(), torch.rand(50, 3).double() + 0.1
    action, log_prob = squashed_sample(loc, scale)
    expected = TransformedDistribution(Normal(loc, scale), TanhTransform()).log_prob(action)
    torch.testing.assert_close(log_prob, expected.sum(-1))
    assert squashed_sample(loc + 100, scale)[1].isfinite().all()


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("threads", [1, 2])  # One thread has a kernel of its own.
def test_patch_products_equal_erainbows_convolutions(threads, channels, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    convs, x = DataEfficientConvs([channels, 84, 84]), images(3, channels, 84, 84)
    x[1], x[2, :, :40] = x[0], x[0, :, :40]  # The kernel shares the work of equal patches,
    x[1, -1, 74, 74] += 1  # and must notice a single pixel.
    first = convs.first.weight.view(32, channels, 5, 5)
    second = convs.second.weight.view(64, 5, 5, 32).permute(0, 3, 1, 2)
    y = conv2d(conv2d(x / 255, first, convs.first.bias, 5).relu(), second, convs.second.bias, 5)
    outputs = convs(convs.prepare(x)), y.relu().permute(0, 2, 3, 1).flatten(1)
    torch.testing.assert_close(*outputs)
    upstream = torch.randn(3, 576)
    gradients = (torch.autograd.grad(out, [*convs.parameters()], upstream) for out in outputs)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("rows", [1, 32])
def test_a_noisy_layer_has_factorised_noise_in_training_only(rows):
    layer, x = NoisyLinear(4, 3, noise_scale=0.5), torch.randn(rows, 4)
    assert (layer.weight_sigma == 0.25).all()
    layer.noise_in.normal_(), layer.noise_out.normal_()
    weight = layer.weight + 0.25 * torch.outer(layer.noise_out, layer.noise_in)
    torch.testing.assert_close(
        layer(x), x @ weight.T + layer.bias + layer.bias_sigma * layer.noise_out
    )
    torch.testing.assert_close(layer.eval()(x), x @ layer.weight.T + layer.bias)


def test_noise_is_the_signed_root_of_a_gaussian():
    head = rainbow("network=rainbow").head
    head.redraw_noise()
    noise = head.value_hidden.noise_in
    assert not torch.equal(noise, head.advantage_hidden.noise_in)
    assert (noise * noise.abs()).mean() == pytest.approx(0, abs=0.06)
    assert (noise * noise.abs()).std() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("network", ["erainbow", "erainbow_sa", "rainbow"])
def test_the_head_is_dueling_over_each_actions_own_embedding(network):
    net, x = rainbow(f"network={network}"), images(12, 4, 84, 84)
    head, features = net.head, net.features(x)
    head.redraw_noise()
    assert features.shape == (12, 3136 if network == "rainbow" else 576)
    advantages = []
    for action in range(9):
        embedding = net.embed(x, torch.full((12,), action))
        assert torch.equal(embedding, features) == (network != "erainbow_sa")
        everything = head.advantage_out(head.advantage_hidden(embedding).relu())
        advantages.append(everything[:, 51 * action : 51 * (action + 1)])
    value = head.value_out(head.value_hidden(features).relu())
    logits = torch.stack([value + a - sum(advantages) / 9 for a in advantages], 1)
    torch.testing.assert_close(head(features), logits)
    assert torch.equal(
        net(x), (logits.softmax(-1) * torch.linspace(-10, 10, 51)).sum(-1).argmax(-1)
    )
