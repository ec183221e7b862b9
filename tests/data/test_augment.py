import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import pad

from rcrl_modules import center_crop, random_crop, random_shift
from rcrl_modules.data.augment import _brighten

IMAGE = torch.arange(2 * 5 * 6, dtype=torch.uint8).view(2, 5, 6)


def distinct(images):
    return {tuple(image.flatten().tolist()) for image in images}


def windows(image, height, width):
    offsets = itertools.product(
        range(image.shape[1] - height + 1), range(image.shape[2] - width + 1)
    )
    return distinct(image[:, y : y + height, x : x + width] for y, x in offsets)


def test_a_crop_reaches_every_offset_the_last_included():
    crops = random_crop(IMAGE.expand(500, -1, -1, -1), 3)
    assert crops.dtype == torch.uint8
    assert distinct(crops) == windows(IMAGE, 3, 3)


def test_a_shift_is_a_crop_of_the_image_with_its_edge_repeated():
    shifted = random_shift(IMAGE.expand(20, 30, -1, -1, -1), 2)
    assert shifted.shape == (20, 30, 2, 5, 6)
    assert distinct(shifted.flatten(0, 1)) == windows(pad(IMAGE, (2,) * 4, mode="replicate"), 5, 6)


@given(st.lists(st.integers(0, 3), max_size=2), st.integers(5, 9), st.integers(0, 6))
def test_bytes_are_cut_as_floats_are(batch, size, pixels):
    images = torch.randint(256, (*batch, 2, 9, 24), dtype=torch.uint8)[..., ::2]
    for augment, amount in ((random_crop, size), (random_shift, pixels)):
        as_bytes, as_floats = (
            augment(x, amount, generator=torch.Generator().manual_seed(size))
            for x in (images, images.float())
        )
        assert torch.equal(as_bytes.float(), as_floats)


def test_no_room_to_move_gives_the_image_back():
    assert torch.equal(random_shift(IMAGE, 0), IMAGE)
    assert torch.equal(random_crop(IMAGE[..., :5], 5), IMAGE[..., :5])


def test_the_centre_crop():
    assert center_crop(IMAGE, 2).tolist() == [[[8, 9], [14, 15]], [[38, 39], [44, 45]]]


def test_a_generator_replaces_the_global_one():
    before, images = torch.get_rng_state(), IMAGE.expand(9, -1, -1, -1)
    first, second = (random_shift(images, generator=torch.Generator().manual_seed(3)) for _ in "ab")
    assert torch.equal(first, second)
    assert torch.equal(before, torch.get_rng_state())


def test_errors_name_the_cause():
    with pytest.raises(ValueError, match="size must be from 1 to 5; got 6"):
        random_crop(IMAGE, 6)
    with pytest.raises(ValueError, match=r"\[..., C, H, W\]; got \[5, 6\]"):
        random_shift(IMAGE[0])


@pytest.mark.parametrize("augment", [random_shift, random_crop, center_crop])
@pytest.mark.parametrize(
    "shape",
    [(12, 12, 3), (84, 84, 4), (84, 84, 9), (210, 160, 12), (10, 10, 7), (7, 9, 2), (64, 64, 1)],
    ids=str,
)
def test_channels_last_is_refused(augment, shape):
    with pytest.raises(ValueError, match="channels first"):
        augment(torch.zeros(2, *shape), 1)


@pytest.mark.parametrize(
    "shape",
    [(4, 84, 84), (3, 210, 160), (64, 7, 7), (7, 3, 3), (64, 26, 20), (4, 4, 3), (12, 16, 8)],
    ids=str,
)
def test_channels_first_keeps_its_channels_apart(shape):
    images = torch.arange(float(shape[0]))[:, None, None].expand(2, *shape)
    assert torch.equal(random_shift(images), images)


def test_brightness_rounds_half_up_and_stops_at_255():
    images = torch.tensor([0, 1, 3, 200], dtype=torch.uint8).expand(3, 1, 1, 4)
    found = _brighten(images, torch.tensor([0, 0.5, 1.5]).view(3, 1, 1, 1))
    assert found.flatten(1).tolist() == [[0, 0, 0, 0], [0, 1, 2, 100], [0, 2, 5, 255]]


@given(st.lists(st.integers(1, 3), max_size=2), st.integers(0, 2**16))
def test_brightness_on_the_cpu_has_the_bytes_of_a_gpus_branch(batch, seed):
    torch.manual_seed(seed)
    images = torch.randint(256, (*batch, 2, 9, 30), dtype=torch.uint8).transpose(-1, -2)
    gains = 2 * torch.rand(*batch, 1, 1, 1)
    found = _brighten(images, gains)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cpu", False)
        assert torch.equal(found, _brighten(images, gains))
