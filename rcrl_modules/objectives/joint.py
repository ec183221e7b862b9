"""Joins any RL loss with any auxiliary losses, over one pass of a shared encoder."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase, dispatch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torchrl.objectives import LossModule

from rcrl_modules.checks import check_choice, check_module, check_range, read
from rcrl_modules.objectives.balance import fork_features, reaches
from rcrl_modules.objectives.recurrent import encode, is_recurrent
from rcrl_modules.objectives.routes import NEXT, Routes, View, find_routes, under
from rcrl_modules.objectives.stock import detaches_its_input, input_keys, networks, prepare_to_load

__all__ = ["JointLoss"]


class JointLoss(LossModule):
    """One loss module, and so one optimiser step, for an RL loss and its auxiliary losses.

    The output holds the outputs of all the losses. As in TorchRL's own losses, the only change to
    the input is the RL loss's priority ("td_error"). If that loss writes "value_target", the
    auxiliary losses can read it.

    Args:
        rl_loss: any TorchRL loss that returns a TensorDict. Give it its value estimator and
            target updater directly.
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
    _routed: tuple[list[Any], Routes] | None = None
    _gradient_checked = False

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
        _check_order(rl_loss, aux_losses, encoder)
        self.register_load_state_dict_pre_hook(_prepare_to_load)
        if encoder is not None and detaches_its_input(rl_loss):
            self._report_detached()

    @property
    def gradient_shares(self) -> dict[str, Tensor]:
        """Each auxiliary gradient's norm over the RL gradient's, at the features.

        From the last backward pass. NaN before it, and for a loss that runs its own encoder.
        """
        shares = zip(self.aux_losses, self._shares.clone(), self._routes().sharing[1:], strict=True)
        return {
            name: share if sharing else torch.full_like(share, torch.nan)
            for name, share, sharing in shares
        }

    @property
    def in_keys(self) -> list[NestedKey]:
        return list(self._routes().in_keys)

    @property
    def out_keys(self) -> list[NestedKey]:
        for loss in self._losses:
            if not hasattr(loss, "out_keys"):
                raise TypeError(f"{type(loss).__name__} has no out_keys: pass a TensorDict")
        return [key for loss in self._losses for key in loss.out_keys]

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        rl_batch, *aux_batches = self._batch_per_loss(tensordict)
        out = self._run_rl_loss(rl_batch)
        priority_key = getattr(self.rl_loss.tensor_keys, "priority", "td_error")
        if (priority := rl_batch.get(priority_key, None)) is not None:
            # A stock auxiliary loss would overwrite, in place, a priority that the input came with.
            shared = priority is tensordict.get(priority_key, None)
            tensordict.set(priority_key, priority.clone() if shared else priority)
        value_target = rl_batch.get("value_target", None)
        for (name, loss), batch in zip(self.aux_losses.items(), aux_batches, strict=True):
            if value_target is not None:
                batch.set("value_target", value_target)
            aux_out = _run(loss, batch)
            if aux_out.shape[: out.ndim] != out.shape:  # Only the RL loss has reduction="none".
                out.batch_size = []
            for key, value in aux_out.items():
                if key in out:
                    raise KeyError(f"two losses write {key!r}; the second is {name!r}")
                out.set(key, self.weights[name] * value if key.startswith("loss") else value)
        return out

    def _run_rl_loss(self, batch: TensorDictBase) -> TensorDictBase:
        """Also checks, on the first call with gradients, that the loss trains the encoder."""
        if is_compiling() or self._gradient_checked or self.encoder is None:
            return _run(self.rl_loss, batch)
        features = batch.get(self.tensor_keys.features, None)
        out = _run(self.rl_loss, batch)
        if isinstance(features, Tensor) and features.requires_grad and torch.is_grad_enabled():
            if not reaches([v for key, v in out.items() if key.startswith("loss")], features):
                self._report_detached()
            self._gradient_checked = True
        return out

    def _routes(self) -> Routes:
        """Found anew only when a key has changed: a loss's `set_keys` tells nobody."""
        losses, keys = self._losses, self.tensor_keys
        encoders = self.encoder, self.next_encoder, self.target_encoder
        if is_compiling():  # Here it runs once, and storing it would cause a second compilation.
            return find_routes(losses, *encoders, keys.features, keys.target_features)
        state = [dict(vars(keys)), *map(_all_keys, losses)]
        state += [e if e is None else ([*e.in_keys], [*e.out_keys]) for e in encoders]
        if self._routed is None or self._routed[0] != state:
            routes = find_routes(losses, *encoders, keys.features, keys.target_features)
            self._routed = state, routes
        return self._routed[1]

    def _batch_per_loss(self, tensordict: TensorDictBase) -> list[TensorDictBase]:
        if self.encoder is None:
            return [tensordict.copy() for _ in self._losses]
        batch, routes = tensordict.copy(), self._routes()
        self._check_sharing(routes)
        rl_next = None
        if routes.reads_next:
            beside = batch.select("next", strict=False).copy()
        for view in routes.views:
            _encode(self.encoder, batch, view, in_order=not view)
        with torch.no_grad():
            if routes.reads_next:
                if is_recurrent(self.next_encoder):  # Its sequences start where the batch's do.
                    beside.set((*NEXT, "is_init"), read(batch, "is_init", "InitTracker's flag"))
                _encode(self.next_encoder, beside, NEXT, in_order=True)
                rl_next = beside["next"]
            self._add_targets(batch, rl_next, routes)
        batches = self._fork(batch, routes) if self.aux_losses else [batch]
        if rl_next is not None:
            batches[0].set("next", rl_next)
        return batches

    def _add_targets(
        self, batch: TensorDictBase, rl_next: TensorDictBase | None, routes: Routes
    ) -> None:
        key = self.tensor_keys.target_features
        for view in routes.target_views:
            if view == NEXT and rl_next is not None and routes.next_has_targets:
                batch.set(("next", key), rl_next[key])
            else:
                _encode(self.target_encoder, batch, view, in_order=not view)

    def _fork(self, batch: TensorDictBase, routes: Routes) -> list[TensorDictBase]:
        expected = "the encoder to write it; set_keys(features=...) names another key"
        forks = fork_features(
            [read(batch, key, expected) for key in routes.features],
            [read(batch, key, expected) for key in routes.others],
            [*self.weights.values()],
            self._ratios,
            self._shares,
        )
        keys = routes.features + routes.others
        return [batch.copy().update(dict(zip(keys, fork, strict=True))) for fork in forks]

    @property
    def _ratios(self) -> list[float | None]:
        ratio = self.gradient_ratio
        return [ratio.get(name) if isinstance(ratio, Mapping) else ratio for name in self.weights]

    @property
    def _losses(self) -> list[LossModule]:
        return [self.rl_loss, *self.aux_losses.values()]

    def _check_sharing(self, routes: Routes) -> None:
        """A loss that runs its own copy of the encoder would silently escape the balance."""
        balanced = [True, *(ratio is not None for ratio in self._ratios)]
        for loss, must, does in zip(self._losses, balanced, routes.sharing, strict=True):
            if must and not does:
                raise ValueError(
                    f"{type(loss).__name__} must read the shared encoder's "
                    f"{self.tensor_keys.features!r}, and not run an encoder itself; "
                    f"it reads {input_keys(loss)}"
                )

    def _report_detached(self) -> None:
        fault = f"{type(self.rl_loss).__name__} passes no gradient to the shared encoder's features"
        mend = "Put the encoder inside each loss's networks, and give JointLoss none"
        if any(ratio is not None for ratio in self._ratios):
            raise ValueError(f"{fault}, so gradient_ratio would scale the others to 0. {mend}")
        warnings.warn(f"{fault}, so it does not train them. {mend}", stacklevel=3)
        self._gradient_checked = True


def _check_order(
    rl_loss: LossModule, aux_losses: Mapping[str, LossModule], encoder: TensorDictModuleBase | None
) -> None:
    mixed = any(getattr(loss, "pairing", None) == "in_batch" for loss in aux_losses.values())
    if mixed and any(m is not None and is_recurrent(m) for m in (encoder, *networks(rl_loss))):
        raise ValueError(
            "pairing='in_batch' puts unrelated positives into the batch, which a recurrent "
            "network would run as one sequence. Use pairing='all_pairs'"
        )


def _all_keys(loss: LossModule) -> Any:
    """A copy of all that `input_keys(loss)` can change with."""
    listed = getattr(loss, "in_keys", None)
    return dict(vars(loss.tensor_keys)) if listed is None else list(listed)


def _run(loss: LossModule, batch: TensorDictBase) -> TensorDictBase:
    out = loss(batch)
    if isinstance(out, tuple):
        raise TypeError(
            f"JointLoss needs each loss to return one TensorDict, and {type(loss).__name__} "
            "returns a tuple. Call it yourself, and add the auxiliary loss to its result"
        )
    return out


def _prepare_to_load(joint: JointLoss, state: Mapping[str, Any], prefix: str, *_: Any) -> None:
    for name, module in list(joint.named_modules(remove_duplicate=False)):
        if name and isinstance(module, LossModule):
            prepare_to_load(module, state, f"{prefix}{name}.")


def _encode(
    encoder: TensorDictModuleBase, batch: TensorDictBase, view: View, *, in_order: bool
) -> None:
    """Adds the encoder's outputs. `in_order` lets a recurrent one take the rows as sequences."""
    for key in under(view, encoder.in_keys):
        read(batch, key, "the encoder's input")
    rows = batch[view] if view else batch
    if rows.ndim > batch.ndim:  # Such as the next k steps of each row.
        encoded = encode(encoder, rows.reshape(-1)).view(rows.shape)
    else:
        encoded = encode(encoder, rows, in_order=in_order)
    if encoded is not rows:
        # Only the outputs: a reshape without gradients has cut the other entries' graphs.
        rows.update(encoded.select(*encoder.out_keys, strict=False))
