"""What SimPLe's policy file holds: PPO's policy, and the video model beside it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchrl.data import TensorSpec

from rcrl_modules.agents.simple.settings import WorldSettings
from rcrl_modules.agents.simple.world import State, WorldModel
from rcrl_modules.checks import SettingError
from rcrl_modules.encoders import NAMES, Choice
from rcrl_modules.envs.spaces import WHOLE, Observation, Spaces
from rcrl_modules.models.modes import evaluating
from rcrl_modules.models.ppo import PPOArchitecture, PPONetwork
from rcrl_modules.seeds import own_stream
from rcrl_modules.settings import setting

FILMED_STEPS = 50  # In a video, the model starts again from the real game this often.


@dataclass(kw_only=True)
class SimPLeArchitecture(WorldSettings, PPOArchitecture):
    convs: str = setting("simple", choices=("simple", *NAMES))  # The policy's encoder.
    hidden: int = setting(128, 1)


class PolicyConvs(nn.Sequential):
    def __init__(self, spec: TensorSpec) -> None:
        super().__init__(
            nn.Conv2d(spec.shape[0], 32, 5, 2), nn.ReLU(), nn.Conv2d(32, 32, 5, 2), nn.ReLU()
        )

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input / 255)


class SimPLeNetwork(PPONetwork):
    def __init__(self, spaces: Spaces, model: SimPLeArchitecture, encoder: Choice | None) -> None:
        if WHOLE not in spaces.parts or not spaces.has_images:
            raise SettingError(
                f"agent=simple predicts video, so it must observe one image, outside any Dict. "
                f"This task has {spaces}. Unwrap its image, or see what it renders with obs=pixels"
            )
        is_published = encoder is None and model.convs == "simple"
        super().__init__(spaces, model, PolicyConvs if is_published else encoder)
        self.world = WorldModel(spaces, model)

    def forward(self, observation: Observation) -> Tensor:
        assert isinstance(observation, Tensor)
        return super().forward(self.world.rounded(observation))

    def film(self) -> Callable[[TensorDictBase, np.ndarray], np.ndarray]:
        """Adds, on the right, what the model makes of the same actions."""
        steps, device = count(), self.world.rewards.device
        states: list[State] = []

        def beside(step: TensorDictBase, picture: np.ndarray) -> np.ndarray:
            if (number := next(steps)) % FILMED_STEPS == 0:
                states[:] = [self.world.start(step["observation"][None].to(device))]
            with evaluating(self.world), own_stream(number, "film"):
                states[0] = self.world.step(states[0], step["action"][None].to(device))[0]
            frame = states[0].stack[:, -self.world.channels :][:, :3].cpu()
            frame = interpolate(frame, picture.shape[:2])[0].permute(1, 2, 0)
            frame = frame[..., torch.arange(3) % frame.shape[2]]
            return np.hstack([picture, np.full_like(picture[:, :2], 128), frame.numpy()])

        return beside
