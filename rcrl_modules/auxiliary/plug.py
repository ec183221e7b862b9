"""Turns an `Auxiliary` into a TorchRL loss module that `JointLoss` can route features to."""

from collections.abc import Mapping
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from torch import Tensor, nn
from torchrl.objectives import LossModule

from rcrl_modules.checks import SettingError
from rcrl_modules.envs.spaces import Observation
from rcrl_modules.protocols import PARTNERS, Auxiliary, Host


class Plug(LossModule):
    """Writes "loss_NAME", and the loss's other outputs under its name."""

    def __init__(self, auxiliary: Auxiliary, host: Host) -> None:
        super().__init__()
        self.auxiliary, self.generator = auxiliary, host.generator
        self.module = auxiliary.build(host)
        if not isinstance(self.module, nn.Module):
            raise SettingError(
                f"{type(auxiliary).__name__}.build must return an nn.Module, such as an "
                f"nn.ModuleDict of several; got a {type(self.module).__name__}"
            )
        _check_nothing_left_out(auxiliary, self.module, host)
        needs = auxiliary.needs()
        self._future_steps = needs.future_steps
        online = dict.fromkeys(["", *needs.online])
        self.in_keys = [_key(under, "features") for under in online]
        self.in_keys += [_key(under, "target_features") for under in needs.target]
        if host.has_action_vectors:
            self.in_keys += [_key(x, "action_features") for x in online if x in ("", *PARTNERS)]
        self.out_keys = [f"loss_{auxiliary.name}"]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self._future_steps and tensordict["future"].shape[1] > self._future_steps:
            # Another loss looks further ahead.
            tensordict = tensordict.copy().set(
                "future", tensordict["future"][:, : self._future_steps]
            )
        try:
            out = self.auxiliary.loss(self.module, tensordict)
        except KeyError as error:
            error.add_note("A batch holds further rows and features only if `needs` asks for them.")
            raise
        named = out if isinstance(out, Mapping | TensorDictBase) else {"loss": out}
        columns = {self._column(key): self._scalar(key, value) for key, value in named.items()}
        if not any(key.startswith("loss") for key in columns):
            raise SettingError(f'no output of {self.auxiliary.name} starts with "loss": {[*named]}')
        return TensorDict(columns)

    def _column(self, key: str) -> str:
        (own,) = self.out_keys
        if key.startswith("loss"):
            return own if key == own else own + key.removeprefix("loss")
        return self.auxiliary._column(key)

    def _scalar(self, key: str, value: Any) -> Tensor:
        if not (isinstance(value, Tensor) and value.ndim == 0):
            got = f"shape {[*value.shape]}" if isinstance(value, Tensor) else type(value).__name__
            raise SettingError(
                f"{key!r} of {self.auxiliary.name} must be a scalar tensor, such as a mean over "
                f"the batch; got {got}"
            )
        return value.float()


class WithoutGradients(nn.Module):
    """The encoder, as a loss may run it. Its own pass would escape the gradient ratio."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, observation: Observation) -> Tensor:
        if torch.is_grad_enabled():
            raise SettingError(
                "host.encoder runs only under torch.no_grad(). For features with gradients, "
                "name their rows in Needs(online=...)"
            )
        return self.backbone(observation)


def _check_nothing_left_out(auxiliary: Auxiliary, module: nn.Module, host: Host) -> None:
    trained = {*module.parameters(), *host.encoder.parameters()}
    for name, value in vars(auxiliary).items():
        weights = value.parameters() if isinstance(value, nn.Module) else [value]
        if any(isinstance(w, Tensor) and w.requires_grad and w not in trained for w in weights):
            raise SettingError(
                f"{type(auxiliary).__name__}.{name} would never be trained. Return it from "
                "`build`, or freeze it with requires_grad_(False)"
            )


def _key(under: str, name: str) -> NestedKey:
    return unravel_key((under, name)) if under else name
