"""The policy file: a network's weights, and enough to rebuild it and its simulator."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase, dispatch

from rcrl_modules.checks import read
from rcrl_modules.models.rainbow import RainbowArchitecture, RainbowNetwork
from rcrl_modules.models.sac import SACArchitecture, SACNetwork
from rcrl_modules.storage import load_tensors, save_tensors

__all__ = ["load_policy"]

Network = SACNetwork | RainbowNetwork
POLICY_FILE = "policy.pt"


class Policy(TensorDictModuleBase):
    """Maps "observation" to the "action" used in evaluation: SAC's mean, or Rainbow's greedy one.

    Attributes:
        network: also has `embed(observation, action)`, for batches.
        simulator_arguments: describe the environment that it was trained on.
    """

    def __init__(self, network: Network, simulator_arguments: dict[str, Any]) -> None:
        super().__init__()
        self.in_keys, self.out_keys = ["observation"], ["action"]
        self.network = network
        self.simulator_arguments = simulator_arguments

    @dispatch(auto_batch_size=False)
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation = read(tensordict, "observation", "the environment's observation")
        shape = self.network.observation_shape
        if list(observation.shape[-len(shape) :]) != shape:
            raise ValueError(
                f"'observation' must have shape [..., {', '.join(map(str, shape))}]; "
                f"got {list(observation.shape)}"
            )
        device = next(self.parameters()).device
        action = self.network(observation.reshape(-1, *shape).to(device))
        action = action.view((*observation.shape[: -len(shape)], *action.shape[1:]))
        return tensordict.set("action", action.to(observation.device))


def save_policy(policy: Policy, path: Path) -> None:
    network = policy.network
    content = {
        "agent": "sac" if isinstance(network, SACNetwork) else "rainbow",
        "observation_shape": network.observation_shape,
        "actions": network.actions,
        "architecture": asdict(network.architecture),
        "weights": {name: value.cpu() for name, value in network.state_dict().items()},
        "simulator": policy.simulator_arguments,
    }
    save_tensors(content, path)


def load_policy(path: str | Path, device: str | torch.device = "cpu") -> Policy:
    """Loads the policy of a run folder, or a policy file, without running any code from it.

    The result is a TensorDict module from "observation" to "action", which also takes a plain
    tensor. Any leading batch dimensions work, and the action is on the observation's device.
    """
    path = Path(path)
    content = load_tensors(path / POLICY_FILE if path.is_dir() else path)
    sizes = content["observation_shape"], content["actions"]
    network: Network
    with torch.random.fork_rng(devices=[]):  # Loading should not move the caller's random stream.
        if content["agent"] == "sac":
            network = SACNetwork(*sizes, SACArchitecture(**content["architecture"]))
        else:
            network = RainbowNetwork(*sizes, RainbowArchitecture(**content["architecture"]))
    network.load_state_dict(content["weights"])
    return Policy(network, content["simulator"]).requires_grad_(False).eval().to(device)
