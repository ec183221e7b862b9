"""Augments a batch's images, and adds the extra views that auxiliary losses ask for."""

from functools import partial

import torch
from tensordict import TensorDictBase
from torch import Tensor

from rcrl_modules.data.augment import _brighten, _random_window
from rcrl_modules.envs.spaces import Observation, on_images
from rcrl_modules.protocols import Augmentation, Needs
from rcrl_modules.seeds import make_generator

VIEW_SHIFT = 4  # Pixels. A view needs an augmentation, even in a run that has none.


class Views:
    """What only an auxiliary loss sees draws from a generator of its own.

    So a baseline with the same seed gets the very same RL batches.

    Args:
        shift: pixels each way, or None.
        crop: the side to crop to, or None.
        intensity: the deviation of a factor on each augmented image.
    """

    def __init__(
        self, needs: Needs, shift: int | None, crop: int | None, intensity: float, seed: int
    ) -> None:
        self._is_on, self._crop = shift is not None or crop is not None, crop
        self._shift, self._intensity = (shift or 0) if self._is_on else VIEW_SHIFT, intensity
        self._extra: dict[str, Augmentation] = {
            name: augmentation or self._augment for name, augmentation in needs.views.items()
        }
        self.generator = make_generator(seed, "auxiliary views")

    def __call__(self, batch: TensorDictBase) -> TensorDictBase:
        for name, augmentation in self._extra.items():
            is_ours = augmentation == self._augment  # The user's may work in place.
            observation = batch["observation"] if is_ours else batch["observation"].clone()
            batch[name, "observation"] = augmentation(observation, generator=self.generator)
        for under in ((), ("next",), ("positive",), ("negative",), ("future",)) * self._is_on:
            if (observation := batch.get((*under, "observation"), None)) is not None:
                generator = None if under in ((), ("next",)) else self.generator
                batch[*under, "observation"] = self._augment(observation, generator=generator)
        return batch

    def _augment(self, observation: Observation, generator: torch.Generator | None) -> Observation:
        return on_images(partial(self._window, generator), observation)

    def _window(self, generator: torch.Generator | None, images: Tensor) -> Tensor:
        size = images.shape[-2:] if self._crop is None else (self._crop, self._crop)
        images = _random_window(images, size, self._shift, generator)
        if not self._intensity:
            return images
        noise = torch.randn(*images.shape[:-3], 1, 1, 1, generator=generator).clamp(-2, 2)
        return _brighten(images, 1 + self._intensity * noise)
