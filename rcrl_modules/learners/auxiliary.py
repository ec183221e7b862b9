"""What both agents share about auxiliary losses: their settings, pairs and augmented views."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from rcrl_modules.checks import SettingError
from rcrl_modules.data.controls import FixedLengthCounter
from rcrl_modules.data.pairs import SegmentPairs
from rcrl_modules.data.segments import SegmentCounter
from rcrl_modules.objectives.rcrl import PAIRINGS
from rcrl_modules.seeds import make_generator
from rcrl_modules.settings import between, one_of

AUX_NAMES = ("none", "rcrl", "curl", "rcrl_curl")
# Called as augmentation(images, generator=...).
Augmentation = Callable[..., Tensor]


@dataclass(kw_only=True)
class AuxSettings:
    """recipes/configs/common.yaml explains each."""

    name: str = one_of(AUX_NAMES)
    weight: float = between(0)
    gradient_ratio: float | None = between(0)
    pairing: str = one_of(PAIRINGS)
    threshold: float | None = between(0)
    hidden: int = between(1)
    curl_weight: float | None = between(0)
    curl_momentum: float = between(0, 1)
    shuffle_labels: bool = False
    segment_length: int | None = between(1, default=None)

    def uses(self, loss: str) -> bool:
        return loss in self.name.split("_")

    @property
    def weights(self) -> dict[str, float]:
        curl_weight = 1.0 if self.curl_weight is None else self.curl_weight
        weights = {"rcrl": self.weight, "curl": self.weight * curl_weight}
        return {name: weight for name, weight in weights.items() if self.uses(name)}

    @property
    def method(self) -> str:
        """The name in the published tables; empty for a baseline."""
        return "+".join(name.upper() for name in self.weights)

    @property
    def control(self) -> str:
        """Follows the method's name, so that no report takes a control for RCRL."""
        on = {"shuffled labels": self.shuffle_labels, "fixed-length segments": self.segment_length}
        controls = " and ".join(name for name, value in on.items() if value)
        return f" with {controls}" if controls and self.uses("rcrl") else ""


def make_counter(
    aux: AuxSettings, default_threshold: float, boundary_keys: Sequence[NestedKey] = ()
) -> SegmentCounter:
    if aux.segment_length is not None:
        return FixedLengthCounter(aux.segment_length, boundary_keys)
    threshold = default_threshold if aux.threshold is None else aux.threshold
    return SegmentCounter(threshold, boundary_keys)


def make_pairs(aux: AuxSettings, batch_size: int, seed: int) -> SegmentPairs | None:
    if not aux.uses("rcrl"):
        return None
    if aux.pairing == "in_batch" and batch_size % 2:
        raise SettingError(f"aux.pairing=in_batch needs an even agent.batch_size; got {batch_size}")
    return SegmentPairs(
        negatives=aux.pairing == "triplet",
        in_batch=aux.pairing == "in_batch",
        generator=make_generator(seed, "pairs"),
    )


class Views:
    """Augments a batch's images, and adds the extra views that CURL reads.

    What only an auxiliary loss sees draws from a generator of its own, so a baseline with the
    same seed gets the very same RL batches.
    """

    def __init__(
        self, augmentation: Augmentation | None, extra: Mapping[str, Augmentation], seed: int
    ) -> None:
        self._augmentation, self._extra = augmentation, extra
        self.generator = make_generator(seed, "auxiliary views")

    def __call__(self, batch: TensorDictBase) -> TensorDictBase:
        for name, augmentation in self._extra.items():
            view = augmentation(batch["observation"], generator=self.generator)
            batch[name, "observation"] = view
        if self._augmentation is not None:
            streams: dict[tuple[str, ...], torch.Generator | None] = {
                ("observation",): None,
                ("next", "observation"): None,
                ("positive", "observation"): self.generator,
                ("negative", "observation"): self.generator,
            }
            for key, generator in streams.items():
                if key[0] in batch:
                    batch[key] = self._augmentation(batch[key], generator=generator)
        return batch
