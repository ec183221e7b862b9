"""Round H up to a kernel's width with units that add nothing, so that inner loops need no mask."""

from torch import Tensor
from torch.nn.functional import pad


def pad_units(
    width: int, left: Tensor, right: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    if missing := -weight.shape[0] % width:
        return pad(left, (0, missing)), pad(right, (0, missing)), pad(weight, (0, missing))
    return left, right, weight


def trim_units(
    hidden: int, left: Tensor, right: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    if weight.shape[0] == hidden:
        return left, right, weight
    return left[:, :hidden].clone(), right[:, :hidden].clone(), weight[:hidden].clone()
