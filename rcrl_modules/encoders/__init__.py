"""Encoders: modules from a batch of observations to flat features."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn
from torchrl.data import Composite, TensorSpec

from rcrl_modules.checks import SettingError, check_choice
from rcrl_modules.encoders.atari import CanonicalConvs, DataEfficientConvs
from rcrl_modules.encoders.drq import ConvSettings, PixelConvs
from rcrl_modules.encoders.general import MLP, Convs, Joined, Unchanged, UsersEncoder
from rcrl_modules.imports import import_object
from rcrl_modules.settings import setting

Choice = str | Callable[[TensorSpec], nn.Module]
# Each is built from one part's shape and the `model` settings.
FOR_IMAGES: dict[str, Callable[[list[int], Any], nn.Module]] = {
    "convs": lambda shape, model: Convs(shape, _conv_settings(model).conv_channels),
    "drq": lambda shape, model: PixelConvs(shape, _conv_settings(model)),
    "data_efficient": lambda shape, model: DataEfficientConvs(shape),
    "canonical": lambda shape, model: CanonicalConvs(shape),
}
NAMES = (*FOR_IMAGES, "mlp")


@dataclass(kw_only=True)
class ModelSettings(ConvSettings):
    convs: str = setting("drq", choices=NAMES)  # The encoder of images.


def find_encoder(choice: Any) -> Choice | None:
    if isinstance(choice, str) and ":" in choice:
        choice = import_object(choice)
    if isinstance(choice, str):
        check_choice("encoder", choice, (*NAMES, "module:Name"))
    elif isinstance(choice, nn.Module) or not (choice is None or callable(choice)):
        raise SettingError(
            "encoder must be a name, or a class or function that builds a module from the "
            f"observation spec; got a {type(choice).__name__}"
        )
    return choice


def make_encoder(
    choice: Choice | None, spec: TensorSpec, model: Any, *, raw_vectors: bool
) -> nn.Module:
    """The result has `out_shape`, and maps a batch to [B, out_shape.numel()].

    Args:
        choice: if None, images get `model.convs`.
        raw_vectors: without images and a `choice`, hands vectors on as they are.
    """
    if callable(choice):
        return UsersEncoder(choice(spec.clone()), spec)
    parts = dict(spec.items()) if isinstance(spec, Composite) else {"": spec}
    shapes = {name: [*part.shape] for name, part in parts.items() if part.ndim == 3}
    if choice in FOR_IMAGES and not shapes:
        raise SettingError(f"encoder={choice} needs images, and this task observes only vectors")
    build = FOR_IMAGES.get(choice or model.convs, lambda shape, model: MLP(shape))
    encoders = {name: build(shape, model) for name, shape in shapes.items()}
    vectors = {name: part.shape[0] for name, part in parts.items() if name not in shapes}
    is_raw = raw_vectors and choice is None and not shapes
    rest = (Unchanged if is_raw else MLP)([sum(vectors.values())]) if vectors else None
    if isinstance(spec, Composite):
        return Joined(encoders, [*vectors], rest)
    return rest or encoders[""]


def _conv_settings(model: Any) -> ConvSettings:
    return model if isinstance(model, ConvSettings) else ConvSettings()
