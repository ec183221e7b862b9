"""What a plug-in gives the trainer, and gets from it. docs/extending.md shows their use."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.data import TensorSpec

from rcrl_modules.checks import SettingError, check_choice, check_range
from rcrl_modules.models.network import ActionEmbedding, join_action
from rcrl_modules.settings import setting

__all__ = ["Auxiliary", "Host", "Needs"]

# Called as augmentation(observations, generator=...).
Augmentation = Callable[..., Any]
PARTNERS = ("positive", "negative")
TAKEN = ("", "next", "future", *PARTNERS, "observation", "action", "features", "segment_id")


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What an auxiliary loss reads beyond a batch's own rows, their features and "next".

    Attributes:
        partners: "positive" adds a row from each row's segment, and "negative" one from anywhere.
        in_batch: makes the batch's second half the positives of its first.
        views: further copies of the observations, by name, each with its own augmentation. That
            is a function of (observations, generator=...), or None for the run's.
        future_steps: adds "future", with each row's next k actions and rewards.
        future_observations: also the observations that those actions led to.
        online: the names among "next", "future", the partners and the views that get "features".
        target: those that get "target_features", without gradients. "" is the batch's own rows.
    """

    partners: Sequence[str] = ()
    in_batch: bool = False
    views: Mapping[str, Augmentation | None] = field(default_factory=dict)
    future_steps: int = 0
    future_observations: bool = False
    online: Sequence[str] = ()
    target: Sequence[str] = ()

    def __post_init__(self) -> None:
        def update(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        for name in ("partners", "online", "target", "views"):
            if isinstance(value := getattr(self, name), str):
                update(name, [value])
        if not isinstance(self.views, Mapping):
            update("views", dict.fromkeys(self.views))
        check_range("future_steps", self.future_steps, int(self.future_observations))
        for name in self.partners:
            check_choice("a name in partners", name, PARTNERS)
        if taken := [name for name in self.views if name in TAKEN]:
            raise SettingError(f"a view cannot be called {taken[0]!r}, which the batch uses")
        present = ["", "next", *["future"] * (self.future_steps > 0), *self.partners, *self.views]
        if absent := [name for name in (*self.online, *self.target) if name not in present]:
            raise SettingError(
                f"there are no features of {absent[0]!r}: these Needs have only {present}. "
                "Ask for it with partners, views or future_steps"
            )
        if "future" in (*self.online, *self.target):
            update("future_observations", True)

    @classmethod
    def of_all(cls, each: Iterable["Needs"]) -> "Needs":
        """The rows and views that serve all of several losses."""
        each, views = list(each), dict[str, Augmentation | None]()
        for name, augmentation in (view for needs in each for view in needs.views.items()):
            if views.setdefault(name, augmentation) != augmentation:
                raise SettingError(f"two losses ask for different views called {name!r}")
        return cls(
            partners=[name for name in PARTNERS if any(name in needs.partners for needs in each)],
            in_batch=any(needs.in_batch for needs in each),
            views=views,
            future_steps=max((needs.future_steps for needs in each), default=0),
            future_observations=any(needs.future_observations for needs in each),
        )


@dataclass(frozen=True, kw_only=True)
class Host:
    """What an auxiliary loss may know of the agent that it joins.

    Attributes:
        features: the width of "features" and "target_features".
        actions: the number of choices if `discrete`, or else of an action's dimensions.
        encoder: from observations to features, to copy or to run without gradients.
        target_encoder: the agent's slow copy of it.
        generator: a CPU generator of this loss's own, which checkpoints keep.
    """

    features: int
    actions: int
    discrete: bool
    observation_spec: TensorSpec
    encoder: nn.Module
    target_encoder: nn.Module
    generator: torch.Generator
    has_action_vectors: bool = False
    _network: Any = field(default=None, repr=False)

    @property
    def embedding_features(self) -> int:
        return self.features + (0 if self.discrete else self.actions)

    def embedding(self) -> TensorDictModule:
        """A module that writes "embedding", of width `embedding_features`, for rows or partners."""
        if self.has_action_vectors:
            return TensorDictModule(torch.mul, ["features", "action_features"], ["embedding"])
        join = ActionEmbedding(self.actions, self.features) if self.discrete else join_action
        return TensorDictModule(join, ["features", "action"], ["embedding"])


@dataclass(kw_only=True)
class Auxiliary:
    """An auxiliary loss for `train`. Subclass it as a dataclass, whose fields are its settings.

    Attributes:
        name: of its settings (`aux.NAME.weight`) and its columns in metrics.csv. By default, the
            class's name in snake case.
        weight: multiplies the loss, beside `aux.weight`.
        gradient_ratio: this loss's own. None follows `aux.gradient_ratio`.
    """

    name: ClassVar[str] = ""
    _title: ClassVar[str] = ""
    weight: float = setting(1.0, 0)
    gradient_ratio: float | None = setting(None, 0)

    def needs(self) -> Needs:
        return Needs()

    def build(self, host: Host) -> nn.Module:
        """The loss's own weights and buffers, which the agent trains and checkpoints."""
        return nn.Module()

    def loss(self, module: Any, batch: TensorDictBase) -> Tensor | Mapping[str, Tensor]:
        """A scalar, or scalars by name: those that start with "loss" are summed, and all logged.

        By default `module` computes them, as a TorchRL loss module does.
        """
        return module(batch)

    def probe(self, module: Any, pairs: TensorDictBase) -> Mapping[str, float]:
        """More columns for metrics.csv, from fresh rows and their "positive", with features."""
        return {}

    def _suit(self, run: Any) -> None:
        """Sees the run's settings, before `needs`."""

    def _weight_on(self, task: str) -> float:
        return self.weight

    def _column(self, key: str) -> str:
        return f"{self.name}_{key}"

    def _advice(self, metrics: list[dict[str, float]]) -> dict[str, str]:
        """Warnings by cause."""
        return {}
