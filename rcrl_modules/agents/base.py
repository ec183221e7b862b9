"""What the trainer needs of an agent, and the parts of an update that agents share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import (
    CudaGraphModule,
    TensorDictModule,
    TensorDictModuleBase,
    TensorDictSequential,
)
from torch import Tensor, nn
from torchrl.data.replay_buffers import Sampler
from torchrl.objectives import LossModule

from rcrl_modules.analysis.pairs import feature_metrics, pair_metrics
from rcrl_modules.auxiliary.plug import Plug, WithoutGradients
from rcrl_modules.auxiliary.views import Views
from rcrl_modules.checks import SettingError, warn
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.encoders import CanonicalConvs, DataEfficientConvs, ModelSettings
from rcrl_modules.encoders.general import UsersEncoder
from rcrl_modules.envs.spaces import Observation
from rcrl_modules.models.modes import evaluating
from rcrl_modules.models.network import ActionEmbedding, Network
from rcrl_modules.models.precision import lowered
from rcrl_modules.objectives.joint import JointLoss
from rcrl_modules.protocols import Host
from rcrl_modules.seeds import make_generator, own_stream
from rcrl_modules.settings import setting

if TYPE_CHECKING:
    from rcrl_modules.training.plan import Plan

__all__ = ["Agent", "AgentSettings"]

Step = Callable[[TensorDictBase], TensorDictBase]

SWEEP_EVERY = 100  # Updates. Adam's decay of 0.9 takes 130 from NEGLIGIBLE to a subnormal float.
NEGLIGIBLE = 1e-32  # Even its square root is lost in rounding when added to Adam's epsilon.


class Clock(NamedTuple):
    agent_steps: int  # Over all environments.
    warming_up: bool
    updates_due: int  # By now, at the run's replay ratio.
    total_updates: int  # By the end of the budget.
    total_steps: int = 0  # Likewise.


@dataclass(kw_only=True)
class AgentSettings:
    """An agent's `agent.*` settings, and its classes. Fields left out follow the preset.

    Attributes:
        name: in config.yaml and the policy file. By default, the class's name in lower case.
        discrete: the kind of actions that it takes, or None for both.
        Agent: is built as `Agent(network, plan)`.
        Network: is built as `Network(spaces, model, encoder)`, also from a policy file.
        Model: the dataclass of its `model.*` settings.
    """

    name: ClassVar[str] = ""
    discrete: ClassVar[bool | None] = None
    Agent: ClassVar[type]
    Network: ClassVar[type]
    Model: ClassVar[type] = ModelSettings
    _title: ClassVar[str] = ""
    _losses: ClassVar[tuple[str, ...]] = ()  # Shipped losses that are part of the agent.
    batch_size: int = setting(64, 2)
    discount: float = setting(0.99, 0, 1)

    def __new__(cls, *_: Any, **given: Any) -> Self:
        settings = super().__new__(cls)
        vars(settings)["_given"] = set(given)  # Even a default, once given, outranks the preset.
        return settings

    def title(self, losses: str, network: Any, plan: Plan) -> str:
        """The method's name in tables. `losses` is empty for a baseline."""
        own = vars(type(self)).get("_title") or type(self).__name__
        return f"{losses} on {own}" if losses else own


class Agent(ABC):
    """Owns the networks, the losses and the optimiser. A subclass's constructor calls `join`.

    Attributes:
        target: a copy of the network's backbone, which the subclass moves.
        segment_threshold: the run's, for an agent that makes steps of its own.
    """

    segment_threshold: float | None = None

    def __init__(self, network: Network, plan: Plan) -> None:
        run = plan.settings
        self.plan, self.settings, self.device = plan, run.agent, plan.device
        self.network = network.to(self.device)
        self.target = deepcopy(network.backbone()).requires_grad_(False).eval()
        shift = run.shift if run.augment == "shift" else None
        crop = run.model.image_size if run.augment == "crop" else None
        self.views = Views(plan.needs, shift, crop, run.intensity, run.seed)
        self.updates = 0

    @abstractmethod
    def explore(self, observations: Observation, clock: Clock) -> Tensor:
        """The training action for each environment."""

    @abstractmethod
    def update(self, replay: FrameReplay, progress: float) -> Mapping[str, Tensor]:
        """Samples and learns once. `progress` goes from 0 to 1 over the updates of a run."""

    def make_sampler(self) -> Sampler | None:
        return None

    def first_update(self) -> float:
        """After how many agent steps it comes."""
        run = self.plan.settings
        wait = math.ceil(1 / run.updates_per_step) if run.updates_per_step else math.inf
        return run.learning_starts + wait

    @property
    def busy(self) -> bool:
        """While it is, the environments wait and `learn` is called for one short piece of work.

        Between two pieces the run can checkpoint and stop. Evaluations wait for the last one.
        """
        return False

    def phase(self, clock: Clock) -> str:
        """For the progress bar."""
        return ""

    def outlook(self, clock: Clock) -> str | None:
        """A note at the start, on how long the rest of the run will take."""
        return None

    def end_warm_up(self, replay: FrameReplay) -> str | None:
        """May set what depends on the task's rewards, and returns a note on that."""
        return None

    def advice(self, metrics: list[dict[str, float]]) -> dict[str, str]:
        """Warnings by cause."""
        return {}

    @torch.no_grad()
    def act(self, observations: Observation, clock: Clock) -> Tensor:
        with evaluating(self.network.encoder):
            return self.explore(observations.to(self.device), clock).cpu()

    def learn(self, replay: FrameReplay, clock: Clock) -> list[dict[str, Tensor]]:
        """Makes the updates that are due, and returns the outputs of each."""
        outputs = []
        while self.updates < clock.updates_due:
            progress = min(1, self.updates / max(1, clock.total_updates))
            outputs.append(dict(self.update(replay, progress).items()))
            self.updates += 1
        return outputs

    def join(
        self,
        rl_loss: LossModule,
        encoder: TensorDictModuleBase | None = None,
        next_encoder: TensorDictModuleBase | None = None,
        *,
        apart: dict[str, Any] | None = None,
        **adam: Any,
    ) -> None:
        """Joins the run's auxiliary losses to `rl_loss`, under one optimiser.

        Args:
            encoder: writes what `rl_loss` reads of its rows. By default, "features".
            next_encoder: the same for "next". By default, "target_features".
            apart: one of Adam's parameter groups, with settings of its own.
        """
        run, network, losses = self.plan.settings, self.network, self.plan.losses
        target = TensorDictModule(self.target, ["observation"], ["target_features"])
        encoder = encoder or TensorDictModule(network.backbone(), ["observation"], ["features"])
        if losses and network.action_embedding is not None:
            encoder = _WithActionVectors(encoder, network.action_embedding)
        self._encoder = encoder
        with own_stream(run.seed, "auxiliary weights"):
            self.plugs = {name: Plug(loss, self._host(name)) for name, loss in losses.items()}
        self.loss = JointLoss(
            rl_loss,
            self.plugs,
            encoder,
            next_encoder=next_encoder or target,
            target_encoder=target,
            weights=self.plan.weights,
            gradient_ratio=self.plan.gradient_ratios,
        ).to(self.device)
        skipped = set(apart["params"] if apart else ())
        trained = [p for p in self.loss.parameters() if p.requires_grad and p not in skipped]
        groups = [{"params": trained}, *([apart] if apart else [])]
        self.optimizer = torch.optim.Adam(groups, fused=True, capturable=run.cudagraphs, **adam)
        self._loss: Step = self.loss
        if run.compile:
            self._loss = torch.compile(self.loss, fullgraph=True, dynamic=False)

    def sample(self, replay: FrameReplay) -> TensorDictBase:
        return self.views(replay.sample(self.settings.batch_size))

    def descend(self, batch: TensorDictBase, max_gradient_norm: float | None = None) -> TensorDict:
        """One Adam step on the sum of the losses. Returns their outputs, detached."""
        for parameter in self._trained():  # zero_grad's bookkeeping takes several times as long.
            parameter.grad = None
        with lowered(self.plan.settings.precision, self.device):
            out = self._loss(batch)
        torch.stack([v for key, v in out.items() if key.startswith("loss")]).sum().backward()
        if max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(self._trained(), max_gradient_norm, foreach=True)
        self.optimizer.step()
        if self.device.type == "cpu" and self.updates % SWEEP_EVERY == 0:
            self._zero_negligible_moments()
        shares = {f"gradient_share_{name}": v for name, v in self.loss.gradient_shares.items()}
        return TensorDict({key: value.detach().float() for key, value in out.items()} | shares)

    @torch.no_grad()
    def probe(self, pairs: TensorDictBase) -> dict[str, float]:
        """Measures `FrameReplay.sample_probe`, and changes nothing."""
        with evaluating(self.network), evaluating(self.loss), own_stream(0, "probe"):
            both = [self._encoder(rows) for rows in (pairs, pairs["positive"])]
            metrics = pair_metrics(
                pairs, *(self.network.join(r["features"], r["action"]) for r in both)
            )
            metrics |= feature_metrics(both[0]["features"])
            for plug in self.plugs.values():
                found = plug.auxiliary.probe(plug.module, pairs.copy())
                metrics |= {plug.auxiliary._column(k): float(v) for k, v in found.items()}
        return metrics

    def tensors(self) -> dict[str, Tensor]:
        """Every weight and buffer once, named by its role."""
        aux = nn.ModuleDict({name: plug.module for name, plug in self.plugs.items()})
        parts = {"network": self.network, "target": self.target, "rl": self.loss.rl_loss}
        modules = nn.ModuleDict(parts | {"aux": aux})
        return dict([*modules.named_parameters(), *modules.named_buffers()])

    def state_dict(self) -> dict[str, Any]:
        tensors, moments = self.tensors(), self.optimizer.state
        return {
            "tensors": {name: tensor.data for name, tensor in tensors.items()},
            "optimizer": {name: moments[p] for name, p in tensors.items() if p in moments},
            "generators": {name: each.get_state() for name, each in self._generators().items()},
            "updates": self.updates,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        tensors = self.tensors()
        now, stored = ({k: [*v.shape] for k, v in x.items()} for x in (tensors, state["tensors"]))
        if name := next((k for k in now | stored if now.get(k) != stored.get(k)), None):
            raise SettingError(
                f"the code of a loss, encoder or agent has changed: {name} was "
                f"{stored.get(name, 'absent')} in the checkpoint, and is {now.get(name, 'absent')}"
            )
        for name, tensor in tensors.items():
            tensor.data.copy_(state["tensors"][name])
        if stopped := [name for name in state["optimizer"] if not tensors[name].requires_grad]:
            warn(f"{stopped[0]} has learned up to this checkpoint, and is frozen from here on")
        # Copies, or Adam would keep the checkpoint's file mapped.
        by_tensor = {tensors[name]: deepcopy(each) for name, each in state["optimizer"].items()}
        by_place = {n: by_tensor[p] for n, p in enumerate(self._trained()) if p in by_tensor}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": by_place})
        for name, generator_state in state["generators"].items():
            self._generators()[name].set_state(generator_state.clone())
        self.updates = state["updates"]

    def _host(self, name: str) -> Host:
        network = self.network
        return Host(
            features=network.width,
            actions=network.actions,
            discrete=network.spaces.actions.discrete,
            observation_spec=network.spaces.spec,
            encoder=WithoutGradients(network.backbone()),
            target_encoder=self.target,
            generator=make_generator(self.plan.settings.seed, f"loss {name}"),
            has_action_vectors=network.action_embedding is not None,
            _network=network,
        )

    def _online_and_target(self, *, are_equal: bool) -> TensorDictModuleBase:
        """Writes "features" and "target_features", as double Q-learning reads them of "next"."""
        encoder, modules, key = self.network.encoder, [], "observation"
        if isinstance(encoder, DataEfficientConvs | CanonicalConvs):  # Cast the images only once.
            modules, key = [TensorDictModule(encoder.prepare, [key], ["prepared"])], "prepared"
        modules.append(TensorDictModule(self.network.backbone(), [key], ["features"]))
        # With dropout or batch norm, the target's eval mode still makes a difference.
        if are_equal and not isinstance(encoder, UsersEncoder):
            same = TensorDictModule(nn.Identity(), ["features"], ["target_features"])
            return TensorDictSequential(*modules, same)
        return TensorDictSequential(
            *modules, TensorDictModule(self.target, [key], ["target_features"])
        )

    def _generators(self) -> dict[str, torch.Generator]:
        plugs = {f"aux.{name}": plug.generator for name, plug in self.plugs.items()}
        return {"views": self.views.generator, **plugs}

    def _trained(self) -> list[Tensor]:
        return [p for group in self.optimizer.param_groups for p in group["params"]]

    def _captured(self, step: Step) -> Step:
        is_on = self.plan.settings.cudagraphs
        return CudaGraphModule(step, in_keys=[], out_keys=[]) if is_on else step

    def _zero_negligible_moments(self) -> None:
        """A dead unit's moments decay into subnormals and stay there, which slows Intel's CPUs.

        torch.set_flush_denormal would change the whole program's arithmetic, on one thread only.
        """
        for state in self.optimizer.state.values():
            for moment in (state["exp_avg"], state["exp_avg_sq"]):
                moment.masked_fill_(moment.abs() < NEGLIGIBLE, 0)


class _WithActionVectors(TensorDictModuleBase):
    """The RL loss trains these vectors too, so they pass through the gradient ratio."""

    def __init__(self, encoder: TensorDictModuleBase, embedding: ActionEmbedding) -> None:
        super().__init__()
        self.encoder, self.embedding = encoder, embedding
        self.in_keys, self.out_keys = encoder.in_keys, [*encoder.out_keys, "action_features"]

    def forward(self, rows: TensorDictBase) -> TensorDictBase:
        if (action := rows.get("action", None)) is not None:
            rows.set("action_features", self.embedding.weight.index_select(0, action))
        return self.encoder(rows)
