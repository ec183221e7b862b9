"""Recurrent encoders. Inside a loss, TorchRL runs them along the batch as if it were time."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torchrl.modules import TransformerModule, set_recurrent_mode


def is_recurrent(module: TensorDictModuleBase) -> bool:
    return "is_init" in module.in_keys and any(
        hasattr(part, "recurrent_mode") for part in module.modules()
    )


def encode(
    encoder: TensorDictModuleBase, rows: TensorDictBase, *, in_order: bool = False
) -> TensorDictBase:
    """`encoder(rows)`. A recurrent encoder takes one step from each row's stored state.

    With `in_order` it runs along the rows, and starts from the stored state wherever "is_init" is.
    """
    if not is_recurrent(encoder):
        return encoder(rows)
    rows = rows.copy()
    if not in_order:
        if any(isinstance(part, TransformerModule) for part in encoder.modules()):
            raise ValueError(
                "a recurrent encoder must store its state in each row, as LSTMModule and GRUModule "
                "do. A TransformerModule does not, so it cannot encode rows drawn out of sequence"
            )
        # A sampler sets it wherever a slice starts, and a single step would then zero the state.
        rows.set("is_init", torch.zeros_like(rows["is_init"]))
    with set_recurrent_mode(in_order):
        # Along a sequence it writes zeros for all but the last of the states under "next".
        return encoder(rows).exclude("is_init", "next")
