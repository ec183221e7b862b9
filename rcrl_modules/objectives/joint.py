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
        next_encoder: runs on "next" for the RL loss alone, without gradients, if that loss reads
            encoder outputs there. It defaults to `encoder`. A target copy goes here, and you
            update it. An auxiliary loss that reads ("next", "features") gets `encoder`'s.
        target_encoder: writes "target_features", without gradients, wherever an auxiliary loss
            reads them and `next_encoder` has not written them.
        weights: multiplies the named auxiliary losses. The default is 1.
        gradient_ratio: scales each auxiliary gradient, where it enters the features, to this
            fraction of the RL gradient's norm, times its weight. It needs `encoder`, losses that
            all read its features, and one `backward()` on the sum of the losses. A mapping gives
            the named losses a ratio each. A loss's gradient at any other output of the encoder is
            scaled by the same factor.
    """

    @dataclass
    class _AcceptedKeys:
        """The keys that `set_keys` can rename.

        Attributes:
            features: the encoder's output that the losses share.
            target_features: the target encoder's output.
        """

        features: NestedKey = "features"
        target_features: NestedKey = "target_features"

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
        target_encoder: TensorDictModuleBase | None = None,
        weights: Mapping[str, float] | None = None,
        gradient_ratio: float | Mapping[str, float | None] | None = None,
    ) -> None:
        super().__init__()
        check_module("encoder", encoder)
        if not isinstance(aux_losses, Mapping):
            raise TypeError('aux_losses must map names to losses, as in {"rcrl": loss}')
        self.weights = {**dict.fromkeys(aux_losses, 1.0), **(weights or {})}
        for name, weight in self.weights.items():
            check_choice("a key of weights", name, aux_losses)
            check_range(f"weights[{name!r}]", weight, 0)
        for name in gradient_ratio if isinstance(gradient_ratio, Mapping) else ():
            check_choice("a key of gradient_ratio", name, aux_losses)
        if encoder is None and any(
            x is not None for x in (gradient_ratio, next_encoder, target_encoder)
        ):
            raise ValueError(
                "gradient_ratio, next_encoder and target_encoder need the shared `encoder`"
            )
        self.rl_loss = rl_loss
        self.aux_losses = nn.ModuleDict(aux_losses)
        self.encoder = encoder
        self.next_encoder = encoder if next_encoder is None else next_encoder
        self.target_encoder = target_encoder
        self.gradient_ratio = gradient_ratio
        for ratio in self._ratios:
            check_range("gradient_ratio", ratio or 0, 0)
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
            encoded += [(under, self.target_encoder) for under in self._target_views]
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
        rl_next = None
        if self._reads_next:
            beside = batch.select("next", strict=False).copy()
        views = self._views
        for under in views:
            _encode(self.encoder, batch, under)
        with torch.no_grad():
            if self._reads_next:
                _encode(self.next_encoder, beside, ("next",))
                rl_next = beside["next"]
            self._add_targets(batch, rl_next)
        batches = self._fork(batch, views) if self.aux_losses else [batch]
        if rl_next is not None:
            batches[0].set("next", rl_next)
        return batches

    def _add_targets(self, batch: TensorDictBase, rl_next: TensorDictBase | None) -> None:
        key = self.tensor_keys.target_features
        for under in self._target_views:
            if under == ("next",) and rl_next is not None and rl_next.get(key, None) is not None:
                batch.set(("next", key), rl_next[key])
            else:
                _encode(self.target_encoder, batch, under)

    def _fork(self, batch: TensorDictBase, views: list[tuple[str, ...]]) -> list[TensorDictBase]:
        assert self.encoder is not None
        keys = [unravel_key((*under, self.tensor_keys.features)) for under in views]
        made = [key for under in views for key in _under(under, self.encoder.out_keys)]
        wanted = [key for loss in self._losses[1:] for key in loss.in_keys]
        others = [key for key in made if key in wanted and key not in keys]
        expected = "the encoder to write it; set_keys(features=...) names another key"
        forks = fork_features(
            [read(batch, key, expected) for key in keys],
            [read(batch, key, expected) for key in others],
            [*self.weights.values()],
            self._ratios,
            self._shares,
        )
        return [batch.copy().update(dict(zip(keys + others, fork, strict=True))) for fork in forks]

    @property
    def _ratios(self) -> list[float | None]:
        ratio = self.gradient_ratio
        return [ratio.get(name) if isinstance(ratio, Mapping) else ratio for name in self.weights]

    @property
    def _target_views(self) -> list[tuple[str, ...]]:
        if self.target_encoder is None:
            return []
        target = self.tensor_keys.target_features
        keys = [key for loss in self._losses[1:] for key in _ending_in(target, loss.in_keys)]
        return list(dict.fromkeys(() if key == target else key[:1] for key in keys))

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
        return _ending_in(self.tensor_keys.features, loss.in_keys)

    def _check_sharing(self) -> None:
        """A loss that runs its own copy of the encoder would silently escape the balance."""
        ratios = zip(self.aux_losses.values(), self._ratios, strict=True)
        for loss in [self.rl_loss, *(loss for loss, ratio in ratios if ratio is not None)]:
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


def _ending_in(last: NestedKey, keys: Iterable[NestedKey]) -> list[NestedKey]:
    """`last` itself, and `last` under any one sub-TensorDict."""
    return [k for k in keys if k == last or (isinstance(k, tuple) and unravel_key(k[1:]) == last)]


def _encode(encoder: TensorDictModuleBase, batch: TensorDictBase, under: tuple[str, ...]) -> None:
    for key in _under(under, encoder.in_keys):
        read(batch, key, "the encoder's input")
    rows = batch[under] if under else batch
    if rows.ndim > batch.ndim:  # Such as the next k steps of each row.
        rows.update(encoder(rows.reshape(-1)).view(rows.shape))
    else:
        encoder(rows)
