"""What TorchRL's own losses need in order to work inside another module."""

from collections.abc import Iterable, Mapping
from typing import Any

from tensordict import NestedKey, unravel_key
from tensordict.nn import TensorDictModuleBase
from torchrl.objectives import DDPGLoss, LossModule

_CRITICS = ("value_network", "qvalue_network", "critic_network")
_NETWORKS = ("actor_network", "world_model", *_CRITICS)


def networks(loss: LossModule, names: Iterable[str] = _NETWORKS) -> list[TensorDictModuleBase]:
    """A functional loss keeps these out of its `modules()`."""
    found = [getattr(loss, name, None) for name in names]
    return [network for network in found if isinstance(network, TensorDictModuleBase)]


def input_keys(loss: LossModule) -> list[NestedKey]:
    """Its `in_keys`. Some losses, such as C51's and RND's, have none: theirs are worked out."""
    if (declared := getattr(loss, "in_keys", None)) is not None:
        return [unravel_key(key) for key in declared]
    inputs = _network_inputs(loss, _NETWORKS) + _named(loss, "observation")
    after = _named(loss, "reward", "done", "terminated")
    if _network_inputs(loss, _CRITICS):
        after += inputs
    keys = inputs + _named(loss, "action", "steps_to_next_obs")
    return [unravel_key(key) for key in keys + [("next", key) for key in after]]


def unlisted_keys(loss: LossModule) -> list[NestedKey]:
    """Actor-critic losses list their actor's inputs under "next", and leave out their critic's."""
    actor = _network_inputs(loss, ["actor_network"])
    critic = _network_inputs(loss, _CRITICS) if actor else []
    return [unravel_key(("next", key)) for key in critic if key not in actor]


def detaches_its_input(loss: LossModule) -> bool:
    return type(loss) is DDPGLoss  # A subclass may have mended it.


def prepare_to_load(loss: LossModule, state: Mapping[str, Any], prefix: str) -> None:
    """Builds the parts that `state` holds, and that a loss makes only on first use.

    Its own `load_state_dict` does so, but PyTorch does not call that on a submodule.
    """
    names = [key.removeprefix(prefix) for key in state if key.startswith(prefix)]
    if any(name.startswith("_value_estimator.") for name in names):
        _ = loss.value_estimator
    if "_target_entropy" in names or "target_entropy_buffer" in names:
        _ = loss.target_entropy


def _network_inputs(loss: LossModule, names: Iterable[str]) -> list[NestedKey]:
    return [key for network in networks(loss, names) for key in network.in_keys]


def _named(loss: LossModule, *names: str) -> list[NestedKey]:
    return [getattr(loss.tensor_keys, name) for name in names if hasattr(loss.tensor_keys, name)]
