"""Joins any RL loss with any auxiliary losses, over one pass of a shared encoder."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from tensordict.nn import TensorDictModuleBase, dispatch
from torch import Tensor, nn
from torchrl.objectives import LossModule

from rcrl_modules.checks import check_choice, check_module, check_range, read
from rcrl_modules.objectives.balance import fork_features

__all__ = ["JointLoss"]


class JointLoss(LossModule):
    """One loss module, and so one optimiser step, for an RL loss and its auxiliary losses.

    The output holds the outputs of all the losses. As in TorchRL's own losses, the only change to
    the input is the RL loss's priority ("td_error").

    Args:
        rl_loss: any TorchRL loss. Give it its value estimator and target updater directly.
        aux_losses: by name. A baseline is the empty mapping.
        encoder: writes "features", and runs once on the batch and once on each sub-TensorDict
            (such as "positive") whose features a loss reads. The losses then read features.
            Without it, each loss runs its own networks.
        next_encoder: runs on "next", without gradients, if the RL loss reads encoder outputs
            there. It defaults to `encoder`. A target copy goes here, and you update it.
        weights: multiplies the named auxiliary losses. The default is 1.
        gradient_ratio: scales each auxiliary gradient, where it enters the features, to this
            fraction of the RL gradient's norm, times its weight. It needs `encoder`, losses that
            all read its features, and one `backward()` on the sum of the losses.
    """

    @dataclass
    class _AcceptedKeys:
        """The keys that `set_keys` can rename.

        Attributes:
            features: the encoder's output that the losses share.
        """

        features: NestedKey = "features"

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys
    _shares: Tensor

    def __init__(
        self,
        rl_loss: LossModule,
        aux_losses: Mapping[str, LossModule],
        encoder: TensorDictModuleBase | None = None,
        *,
        next_encoder: TensorDictModuleBase | None = None,
        weights: Mapping[str, float] | None = None,
        gradient_ratio: float | None = None,
    ) -> None:
        super().__init__()
        check_module("encoder", encoder)
        if not isinstance(aux_losses, Mapping):
            raise TypeError('aux_losses must map names to losses, as in {"rcrl": loss}')
        self.weights = {**dict.fromkeys(aux_losses, 1.0), **(weights or {})}
        for name, weight in self.weights.items():
            check_choice("a key of weights", name, aux_losses)
            check_range(f"weights[{name!r}]", weight, 0)
        if gradient_ratio is not None:
            check_range("gradient_ratio", gradient_ratio, 0)
        if encoder is None and (gradient_ratio is not None or next_encoder is not None):
            raise ValueError("gradient_ratio and next_encoder need the shared `encoder`")
        self.rl_loss = rl_loss
        self.aux_losses = nn.ModuleDict(aux_losses)
        self.encoder = encoder
        self.next_encoder = encoder if next_encoder is None else next_encoder
        self.gradient_ratio = gradient_ratio
        self.register_buffer("_shares", torch.full((len(aux_losses),), torch.nan), persistent=False)

    @property
    def gradient_shares(self) -> dict[str, Tensor]:
        """Each auxiliary gradient's norm over the RL gradient's, at the features.

        From the last backward pass. NaN before it, and for a loss that runs its own encoder.
        """
        shares = zip(self.aux_losses.items(), self._shares.clone(), strict=True)
        return {
            name: share if self._feature_keys(loss) else torch.full_like(share, torch.nan)
            for (name, loss), share in shares
        }

    @property
    def in_keys(self) -> list[NestedKey]:
        keys = [key for loss in self._losses for key in loss.in_keys]
        if self.encoder is not None:
            encoded = [(under, self.encoder) for under in self._views]
            if self._reads_next:
                encoded.append((("next",), self.next_encoder))
            for under, encoder in encoded:
                made = _under(under, encoder.out_keys)
                keys = [key for key in keys if key not in made] + _under(under, encoder.in_keys)
        return list(dict.fromkeys(keys))

    @property
    def out_keys(self) -> list[NestedKey]:
        return [key for loss in self._losses for key in loss.out_keys]

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        rl_batch, *aux_batches = self._batch_per_loss(tensordict)
        out = self.rl_loss(rl_batch)
        priority_key = getattr(self.rl_loss.tensor_keys, "priority", "td_error")
        if (priority := rl_batch.get(priority_key, None)) is not None:
            tensordict.set(priority_key, priority)
        for (name, loss), batch in zip(self.aux_losses.items(), aux_batches, strict=True):
            for key, value in loss(batch).items():
                if key in out:
                    raise KeyError(f"two losses write {key!r}; the second is {name!r}")
                out.set(key, self.weights[name] * value if key.startswith("loss") else value)
        return out

    def _batch_per_loss(self, tensordict: TensorDictBase) -> list[TensorDictBase]:
        batch = tensordict.copy()
        if self.encoder is None:
            return [batch.copy() for _ in self._losses]
        self._check_sharing()
        views = self._views
        for under in views:
            _encode(self.encoder, batch, under)
        if self._reads_next:
            with torch.no_grad():
                _encode(self.next_encoder, batch, ("next",))
        if not self.aux_losses:
            return [batch]
        keys = [unravel_key((*under, self.tensor_keys.features)) for under in views]
        expected = "the encoder to write it; set_keys(features=...) names another key"
        features = [read(batch, key, expected) for key in keys]
        forks = fork_features(features, [*self.weights.values()], self.gradient_ratio, self._shares)
        return [batch.copy().update(dict(zip(keys, fork, strict=True))) for fork in forks]

    @property
    def _losses(self) -> list[LossModule]:
        return [self.rl_loss, *self.aux_losses.values()]

    @property
    def _views(self) -> list[tuple[str, ...]]:
        """The batch itself, and the sub-TensorDicts whose features an auxiliary loss reads."""
        keys = [key for loss in self._losses[1:] for key in self._feature_keys(loss)]
        nested = [key[:1] for key in keys if key != self.tensor_keys.features]
        return list(dict.fromkeys([(), *nested]))

    def _feature_keys(self, loss: LossModule) -> list[NestedKey]:
        features = self.tensor_keys.features
        return [
            key
            for key in loss.in_keys
            if key == features or (isinstance(key, tuple) and unravel_key(key[1:]) == features)
        ]

    def _check_sharing(self) -> None:
        """A loss that runs its own copy of the encoder would silently escape the balance."""
        for loss in self._losses if self.gradient_ratio is not None else [self.rl_loss]:
            if not self._feature_keys(loss):
                raise ValueError(
                    f"{type(loss).__name__} must read the shared encoder's "
                    f"{self.tensor_keys.features!r}, and not run an encoder itself; "
                    f"it reads {loss.in_keys}"
                )

    @property
    def _reads_next(self) -> bool:
        assert self.next_encoder is not None
        return any(k in self.rl_loss.in_keys for k in _under(("next",), self.next_encoder.out_keys))


def _under(prefix: tuple[str, ...], keys: Iterable[NestedKey]) -> list[NestedKey]:
    return [unravel_key((*prefix, key)) for key in keys]


def _encode(encoder: TensorDictModuleBase, batch: TensorDictBase, under: tuple[str, ...]) -> None:
    for key in _under(under, encoder.in_keys):
        read(batch, key, "the encoder's input")
    encoder(batch[under] if under else batch)
