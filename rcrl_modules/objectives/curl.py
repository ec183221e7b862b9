"""CURL's auxiliary loss (Srinivas, Laskin and Abbeel, 2020), RCRL's main baseline."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from tensordict.nn import TensorDictModuleBase, dispatch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torchrl.objectives import LossModule

from rcrl_modules.checks import check_choice, check_module, check_range, read, read_vectors
from rcrl_modules.data.augment import center_crop, random_crop, random_shift
from rcrl_modules.objectives.recurrent import encode
from rcrl_modules.objectives.targets import move_towards

__all__ = ["CURLLoss"]


def bilinear_cross_entropy(query: Tensor, key: Tensor, bilinear: Tensor) -> Tensor:
    """How badly each query picks its own key out of all keys: [N, D], [N, D], [D, D] -> [N]."""
    labels = torch.arange(len(query), device=query.device)
    return cross_entropy(query @ bilinear @ key.T, labels, reduction="none")


class CURLLoss(LossModule):
    """Trains an encoder to match two augmented views of each image. Writes "loss_curl".

    The keys come from a slowly moving copy of the encoder. That copy takes one step at the start
    of each call in training mode with gradients on, so there is no updater to remember.

    Args:
        encoder: from images to "features". Its parameters count among this module's. It is
            copied, so run a lazy module once first.
        in_features: the width of "features".
        augmentation: makes a view from the images [..., C, H, W] among the encoder's inputs, and
            the rest pass unchanged. If none is an image, it gets them all. With None the views
            are in the batch already: the query as "features", and the key's inputs under
            "key_view".
        head: maps features to `head_features` before they are compared.
        momentum: the share of the key encoder that each step keeps.
        logit_scale: multiplies the logits. CURL's code has 1 in control and 0.1 on Atari.
        reduction: "mean", "sum" or "none".

    Examples:
        >>> from tensordict.nn import TensorDictModule
        >>> net = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 8))
        >>> loss = CURLLoss(TensorDictModule(net, ["pixels"], ["features"]), 8)
        >>> loss(TensorDict(pixels=torch.rand(4, 3, 16, 16), batch_size=4))["loss_curl"].backward()
    """

    @dataclass
    class _AcceptedKeys:
        """The keys that `set_keys` can rename.

        Attributes:
            features: the encoder's output, [..., D].
            query: with `augmentation=None`, the query's features in the batch.
            key_view: with `augmentation=None`, the sub-TensorDict with the key's images.
        """

        features: NestedKey = "features"
        query: NestedKey = "features"
        key_view: NestedKey = "key_view"

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys

    def __init__(
        self,
        encoder: TensorDictModuleBase,
        in_features: int,
        *,
        augmentation: Callable[[Tensor], Tensor] | None = random_shift,
        head: nn.Module | None = None,
        head_features: int | None = None,
        momentum: float = 0.95,
        logit_scale: float = 1.0,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        check_module("encoder", encoder)
        check_range("momentum", momentum, 0, 1)
        check_range("logit_scale", logit_scale, 0)
        check_choice("reduction", reduction, ("mean", "sum", "none"))
        self.encoder = encoder
        self.head = nn.Identity() if head is None else head
        self.key_encoder = deepcopy(encoder).requires_grad_(False)
        self.key_head = deepcopy(self.head).requires_grad_(False)
        width = head_features or in_features
        self.bilinear = nn.Parameter(torch.rand(width, width))
        self.in_features = in_features
        self.augmentation = augmentation
        self.momentum = momentum
        self.logit_scale = logit_scale
        self.reduction = reduction
        self.out_keys = ["loss_curl"]

    @property
    def in_keys(self) -> list[NestedKey]:
        if self.augmentation is not None:
            return list(self.encoder.in_keys)
        keys = self.tensor_keys
        return [keys.query, *(unravel_key((keys.key_view, key)) for key in self.encoder.in_keys)]

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self.training and torch.is_grad_enabled():
            move_towards(self.key_encoder, self.encoder, 1 - self.momentum)
            move_towards(self.key_head, self.head, 1 - self.momentum)
        if self.augmentation is None:
            query = read_vectors(tensordict, self.tensor_keys.query, self.in_features, "features")
        else:
            query = self._encode(self.encoder, tensordict)
        with torch.no_grad():
            key = self.key_head(self._encode(self.key_encoder, tensordict))
        loss = bilinear_cross_entropy(self.logit_scale * self.head(query), key, self.bilinear)
        loss = self._reduce_loss(loss.view(tensordict.shape), tensordict=tensordict)
        return TensorDict({"loss_curl": loss}, batch_size=loss.shape)

    def _encode(self, encoder: TensorDictModuleBase, batch: TensorDictBase) -> Tensor:
        view = batch.empty()
        for key in encoder.in_keys:
            if self.augmentation is None:
                value = read(batch, unravel_key((self.tensor_keys.key_view, key)), "a second view")
            else:
                value = read(batch, key, "images [..., C, H, W]")
            view.set(key, value)
        view = view.copy()  # An input may be a sub-TensorDict, which is still the batch's own.
        if self.augmentation is not None:
            _augment(view, self.augmentation)
        expected = "the encoder to write it; set_keys(features=...) names another key"
        encoded = encode(encoder, view)
        return read_vectors(encoded, self.tensor_keys.features, self.in_features, expected)


def _augment(view: TensorDictBase, augmentation: Callable[[Tensor], Tensor]) -> None:
    """Replaces the images. With none, the caller's own augmentation is meant for the rest."""
    inputs = dict(view.items(include_nested=True, leaves_only=True))
    images = {key: value for key, value in inputs.items() if value.ndim >= view.ndim + 3}
    function = augmentation.func if isinstance(augmentation, partial) else augmentation
    if not images and function in (random_shift, random_crop, center_crop):
        shapes = {key: list(value.shape[view.ndim :]) for key, value in inputs.items()}
        raise ValueError(
            f"{function.__name__} needs an image [C, H, W] in each row, and the encoder reads "
            f"{shapes}. Give CURLLoss an augmentation that suits them"
        )
    for key, value in (images or inputs).items():
        view.set(key, augmentation(value))
