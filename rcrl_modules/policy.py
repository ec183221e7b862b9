"""The policy file: a network's weights, and enough to rebuild it and its environment."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase, unravel_key
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from rcrl_modules.agents import SHIPPED
from rcrl_modules.checks import SettingError, read
from rcrl_modules.compat import upgrade_policy
from rcrl_modules.encoders import NAMES, find_encoder
from rcrl_modules.envs.spaces import WHOLE, Part, Spaces, as_tensor, join_parts
from rcrl_modules.imports import import_object
from rcrl_modules.models.network import Network
from rcrl_modules.storage import load_tensors, save_tensors

__all__ = ["load_policy"]

POLICY_FILE = "policy.pt"


class Policy(TensorDictModuleBase):
    """Maps an observation to the action used in evaluation, both as the environment has them.

    Attributes:
        network: also has `embed(observation, action)`, for batches as the agent sees them.
        description: the plain values of the policy file.
        untrained: builds the same network with fresh weights.
        simulator_arguments: describe the environment that it was trained on.
    """

    def __init__(
        self,
        network: Network,
        description: dict[str, Any],
        untrained: Callable[[], Network] | None = None,
    ) -> None:
        super().__init__()
        keys = [
            tuple(map(str, part.key)) or "observation" for part in network.spaces.parts.values()
        ]
        self.in_keys, self.out_keys = [unravel_key(key) for key in keys], ["action"]
        self.network, self.description, self.untrained = network, description, untrained
        self.simulator_arguments = description.get("simulator")

    def forward(self, tensordict: Any = None, *, observation: Any = None) -> Any:
        """A TensorDict gets "action". Tensors give a tensor, and anything else NumPy."""
        given = tensordict if observation is None else observation
        spaces, parts = self.network.spaces, {}
        for (name, part), key in zip(spaces.parts.items(), self.in_keys, strict=True):
            value = _find(given, name, part, key)
            parts[name], batch = self._frames(as_tensor(value), part, spaces.shapes[name])
        device = next(self.parameters()).device
        action = self.network(join_parts(parts, batch.numel()).to(device))
        action = spaces.actions.convert(action.view((*batch, *action.shape[1:])))
        if not isinstance(value, Tensor):
            return action.detach().cpu().numpy()[()]
        action = action.to(value.device)
        return given.set("action", action) if isinstance(given, TensorDictBase) else action

    def _frames(self, value: Tensor, part: Part, shape: list[int]) -> tuple[Tensor, torch.Size]:
        """[N, *shape] from the environment's own form, or else from the agent's, and N's shape."""

        def ends_in(sizes: list[int]) -> bool:
            return [*value.shape[max(0, value.ndim - len(sizes)) :]] == sizes

        is_stacked = self.network.spaces.frame_stack > 1
        is_bytes_of_floats = part.image and part.scale == 255 and ends_in(shape)
        if part.image and value.is_floating_point() and part.scale == 1:
            if value.numel() and (value.min() < 0 or 0 < value.max() <= 1):
                raise ValueError(
                    f"{part.name!r} must hold pixels from 0 to 255, as uint8; got floats from "
                    f"{value.min():.3g} to {value.max():.3g}"
                )
            value = value.round().clamp_max(255).byte()
        is_own = not (is_bytes_of_floats and value.dtype == torch.uint8 and value.max() > 1)
        is_own &= not (part.classes and value.is_floating_point())
        if ends_in(part.shape) and is_own and not is_stacked:
            value = part.convert(value)
        elif not ends_in(shape):
            expected = ", ".join(map(str, ["...", *(shape if is_stacked else part.shape)]))
            raise ValueError(f"{part.name!r} must have shape [{expected}]; got {[*value.shape]}")
        elif part.image and value.dtype != torch.uint8:
            raise ValueError(f"a stack of {part.name!r} must be uint8; got {value.dtype}")
        value = value if part.image else value.float()
        return value.reshape(-1, *shape), value.shape[: -len(shape)]


def _find(given: Any, name: str, part: Part, key: Any) -> Any:
    if isinstance(given, TensorDictBase):
        for place in (key, ("observation", name) if name != WHOLE else "observation"):
            if (value := given.get(place, None)) is not None:
                return value
        read(given, key, "the environment's observation")
    if name == WHOLE and not isinstance(given, Mapping):
        return given
    for step in part.key:
        if isinstance(given, Tensor | np.ndarray):
            raise ValueError(f"the observation must be a dict or tuple that holds {part.name!r}")
        given = given[step]
    return given


def save_policy(policy: Policy, path: Path) -> None:
    weights = {name: value.cpu() for name, value in policy.network.state_dict().items()}
    save_tensors(policy.description | {"weights": weights}, path)


def load_policy(
    path: str | Path, device: str | torch.device = "cpu", *, encoder: Any = None, agent: Any = None
) -> Policy:
    """Loads the policy of a run folder, or a policy file, without running any code from it.

    The result is a TensorDict module from the observation to "action", which also takes the
    observation by itself. Any leading batch dimensions work, and the action is on the
    observation's device.

    Args:
        encoder: as it was given to `train`, if it is your own.
        agent: likewise.
    """
    content = read_policy_file(path)
    weights, name = content.pop("weights"), content["encoder"]
    if encoder is None and name not in (None, *NAMES):
        raise SettingError(f"{path} was trained with your own encoder. Pass it: encoder={name}")
    if agent is None and content["agent"] not in SHIPPED:
        raise SettingError(
            f"{path} was trained with your own agent. Pass it: agent={content['agent']}"
        )
    agent = import_object(agent) if isinstance(agent, str) and ":" in agent else agent
    kind = SHIPPED[content["agent"]] if agent is None or isinstance(agent, str) else agent
    with torch.random.fork_rng(devices=[]):  # Loading should not move the caller's random stream.
        spaces, model = Spaces.from_plain(content["spaces"]), kind.Model(**content["model"])
        build = partial(kind.Network, spaces, model, find_encoder(encoder or name))
        network = build()
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise SettingError(f"the weights in {path} are another network's. {error}") from None
    return Policy(network, content, build).requires_grad_(False).eval().to(device)


def read_policy_file(path: str | Path) -> dict[str, Any]:
    path = Path(path)
    return upgrade_policy(load_tensors(path / POLICY_FILE if path.is_dir() else path))
