"""Encoders for observations of any shape, and the wrapper of a user's own."""

import math

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.data import TensorSpec

from rcrl_kernels._pixels import channels_last_floats
from rcrl_modules.checks import SettingError
from rcrl_modules.envs.spaces import Observation
from rcrl_modules.models.modes import evaluating

LARGEST_MAP = 64  # Positions. Convolutions halve an image until it has no more.
MLP_WIDTH = 128


class Convs(nn.Sequential):
    """3x3 convolutions for uint8 images of any size. They are padded, so every pixel is seen."""

    channels_last = True

    def __init__(self, shape: list[int], width: int) -> None:
        channels, *sides = shape
        strides = []
        while math.prod(sides) > LARGEST_MAP:
            strides.append(2)
            sides = [-(-side // 2) for side in sides]
        layers: list[nn.Module] = []
        for stride in strides + [1] * max(1, 2 - len(strides)):
            layers += [nn.Conv2d(channels, width, 3, stride, padding=1), nn.ReLU(inplace=True)]
            nn.init.orthogonal_(layers[-2].weight, math.sqrt(2))  # type: ignore[arg-type]
            nn.init.zeros_(layers[-2].bias)  # type: ignore[arg-type]
            channels = width
        super().__init__(*layers)
        self.out_shape = torch.Size([*sides, width])

    def forward(self, input: Tensor) -> Tensor:
        maps = super().forward(channels_last_floats(input).div_(255))
        return maps.permute(0, 2, 3, 1).flatten(1)


class MLP(nn.Module):
    out_shape = torch.Size([MLP_WIDTH])

    def __init__(self, shape: list[int]) -> None:
        super().__init__()
        self.first = nn.Linear(math.prod(shape), MLP_WIDTH)
        self.norm = nn.LayerNorm(MLP_WIDTH)  # The inputs may have any scale.
        self.second = nn.Linear(MLP_WIDTH, MLP_WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1) / 255 if x.dtype == torch.uint8 else x
        return self.second(self.norm(self.first(x)).relu_()).relu_()


class Unchanged(nn.Identity):
    def __init__(self, shape: list[int]) -> None:
        super().__init__()
        self.out_shape = torch.Size(shape)


class Joined(nn.Module):
    """For dict observations: one encoder for each image, and one for all the vectors together."""

    def __init__(
        self, images: dict[str, nn.Module], vectors: list[str], rest: nn.Module | None
    ) -> None:
        super().__init__()
        self._images, self._vectors = [*images], vectors
        self.parts = nn.ModuleList([*images.values(), *([] if rest is None else [rest])])
        self.out_shape = torch.Size([sum(width_of(part) for part in self.parts)])

    def forward(self, observation: TensorDictBase) -> Tensor:
        inputs = [observation[name] for name in self._images]
        if self._vectors:
            inputs.append(torch.cat([observation[name] for name in self._vectors], -1))
        return torch.cat([part(x) for part, x in zip(self.parts, inputs, strict=True)], -1)


class UsersEncoder(nn.Module):
    """Runs the module once, to measure its output and to show a mistake before any work."""

    def __init__(self, module: nn.Module, spec: TensorSpec) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise SettingError(f"the encoder must be an nn.Module; got a {type(module).__name__}")
        self.module, example = module, spec.zero((2,))
        is_dict = isinstance(example, TensorDictBase)
        described = ", ".join(
            f"{f'{name!r}: ' * is_dict}{part.dtype} {[*part.shape]}"
            for name, part in (example.items() if is_dict else [("", example)])
        )
        try:
            with torch.no_grad(), evaluating(module):
                out = module(example)
        except Exception as error:
            raise SettingError(
                f"the encoder fails on a batch of 2 observations ({described}): "
                f"{type(error).__name__}: {error}"
            ) from error
        if not (isinstance(out, Tensor) and out.is_floating_point() and out.shape[:1] == (2,)):
            got = f"{out.dtype} {[*out.shape]}" if isinstance(out, Tensor) else type(out).__name__
            raise SettingError(
                f"the encoder must return one float tensor [B, ...]. For B = 2 it gave {got}"
            )
        self.out_shape = out.shape[1:]

    def forward(self, observation: Observation) -> Tensor:
        # A copy, since `x /= 255` or `x -= mean` would change the batch that other losses read.
        return self.module(observation.clone()).reshape(len(observation), -1)


def width_of(encoder: nn.Module) -> int:
    return math.prod(encoder.out_shape)  # type: ignore[arg-type]
