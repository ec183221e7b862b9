"""What the training loop needs of an agent, and the gradient step that both agents take."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import CudaGraphModule
from torch import Tensor, nn

from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.learners.auxiliary import Views
from rcrl_modules.models.discriminator import PairDiscriminator
from rcrl_modules.models.policy import Network
from rcrl_modules.objectives.joint import JointLoss

Step = Callable[[TensorDictBase], TensorDictBase]

SWEEP_EVERY = 100  # Updates. Adam's decay of 0.9 takes 130 from NEGLIGIBLE to a subnormal float.
NEGLIGIBLE = 1e-32  # Even its square root is lost in rounding when added to Adam's epsilon.


class Learner(ABC):
    """Owns the networks, the loss and the optimiser.

    Args:
        parameter_groups: for Adam, beside `adam`, its other arguments.
        compile: compiles the loss, forward and backward.
        cudagraphs: captures each kind of gradient step as one CUDA graph.
    """

    def __init__(
        self,
        network: Network,
        loss: JointLoss,
        views: Views,
        parameter_groups: list[dict[str, Any]],
        *,
        device: torch.device,
        compile: bool,
        cudagraphs: bool,
        **adam: Any,
    ) -> None:
        self.network, self.loss, self.views, self.device = network, loss, views, device
        self.optimizer = torch.optim.Adam(
            parameter_groups, fused=True, capturable=cudagraphs, **adam
        )
        self.updates = 0
        self._loss = torch.compile(loss, fullgraph=True, dynamic=False) if compile else loss
        self._cudagraphs = cudagraphs

    @abstractmethod
    def explore(self, observation: Tensor, *, warming_up: bool) -> Tensor:
        """The training action for one observation. Both are on the CPU."""

    @abstractmethod
    def update(self, replay: FrameReplay, progress: float) -> dict[str, Tensor]:
        """Samples and learns once. `progress` goes from 0 to 1 over the updates of a run."""

    @property
    def discriminator(self) -> PairDiscriminator | None:
        return next((m for m in self.loss.modules() if isinstance(m, PairDiscriminator)), None)

    def tensors(self) -> dict[str, Tensor]:
        """Every weight and buffer, of the targets too, each once."""
        modules = nn.ModuleDict({"network": self.network, "loss": self.loss})
        return dict([*modules.named_parameters(), *modules.named_buffers()])

    def state_dict(self) -> dict[str, Any]:
        return {
            "tensors": {name: tensor.data for name, tensor in self.tensors().items()},
            "optimizer": self.optimizer.state_dict()["state"],
            "views": self.views.generator.get_state(),
            "updates": self.updates,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensor in self.tensors().items():
            tensor.data.copy_(state["tensors"][name])
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]})
        self.views.generator.set_state(state["views"])
        self.updates = state["updates"]

    def _captured(self, step: Step) -> Step:
        return CudaGraphModule(step, in_keys=[], out_keys=[]) if self._cudagraphs else step

    def _descend(self, batch: TensorDictBase, max_gradient_norm: float | None = None) -> TensorDict:
        """One Adam step on the sum of the losses. Returns their outputs, detached."""
        self.optimizer.zero_grad()
        out = self._loss(batch)
        torch.stack([v for key, v in out.items() if key.startswith("loss")]).sum().backward()
        if max_gradient_norm is not None:
            parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
            nn.utils.clip_grad_norm_(parameters, max_gradient_norm, foreach=True)
        self.optimizer.step()
        if self.device.type == "cpu" and self.updates % SWEEP_EVERY == 0:
            self._zero_negligible_moments()
        shares = {f"gradient_share_{name}": v for name, v in self.loss.gradient_shares.items()}
        return TensorDict({key: value.detach() for key, value in out.items()} | shares)

    def _zero_negligible_moments(self) -> None:
        """A dead unit's moments decay into subnormals and stay there, which slows Intel's CPUs.

        torch.set_flush_denormal would change the whole program's arithmetic, on one thread only.
        """
        for state in self.optimizer.state.values():
            for moment in (state["exp_avg"], state["exp_avg_sq"]):
                moment.masked_fill_(moment.abs() < NEGLIGIBLE, 0)


def trainable(module: nn.Module, *, excluding: tuple[Tensor, ...] = ()) -> list[nn.Parameter]:
    skipped = set(excluding)
    return [p for p in module.parameters() if p.requires_grad and p not in skipped]


@torch.no_grad()
def move_towards(target: nn.Module, source: nn.Module, fraction: float) -> None:
    for target_weight, weight in zip(target.parameters(), source.parameters(), strict=True):
        target_weight.lerp_(weight, fraction)
