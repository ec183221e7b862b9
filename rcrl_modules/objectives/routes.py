"""Works out, from keys alone, which encoder of a `JointLoss` runs on which part of a batch."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensordict import NestedKey, unravel_key
from tensordict.nn import TensorDictModuleBase
from torchrl.objectives import LossModule

from rcrl_modules.objectives.stock import input_keys, unlisted_keys

View = tuple[str, ...]  # The batch itself, (), or one of its sub-TensorDicts.
NEXT = ("next",)


class Routes(NamedTuple):
    """What an update needs to know of the keys.

    Attributes:
        in_keys: what the batch must hold.
        sharing: whether each loss, the RL loss first, reads the shared features.
        views: where `encoder` runs.
        reads_next: whether `next_encoder` runs.
        next_has_targets: whether it then writes the target features too.
        target_views: where an auxiliary loss reads target features.
        features: the key of the features in each of `views`.
        others: the encoder's other outputs that an auxiliary loss reads.
    """

    in_keys: list[NestedKey]
    sharing: list[bool]
    views: list[View]
    reads_next: bool
    next_has_targets: bool
    target_views: list[View]
    features: list[NestedKey]
    others: list[NestedKey]


def find_routes(
    losses: Sequence[LossModule],
    encoder: TensorDictModuleBase | None,
    next_encoder: TensorDictModuleBase | None,
    target_encoder: TensorDictModuleBase | None,
    features: NestedKey,
    target_features: NestedKey,
) -> Routes:
    """`losses` are the RL loss, then the auxiliary ones."""
    listed = [input_keys(loss) for loss in losses]
    in_keys = [key for keys in listed for key in keys]
    sharing = [bool(_views_of(features, keys)) for keys in listed]
    if encoder is None or next_encoder is None:
        return Routes(list(dict.fromkeys(in_keys)), sharing, [], False, False, [], [], [])

    rl_reads, *aux_reads = (
        keys + unlisted_keys(loss) for keys, loss in zip(listed, losses, strict=True)
    )
    wanted = [key for keys in aux_reads for key in keys]
    views = list(dict.fromkeys([(), *_views_of(features, wanted)]))
    reads_next = any(key in rl_reads for key in under(NEXT, next_encoder.out_keys))
    target_views = [] if target_encoder is None else _views_of(target_features, wanted)

    passes = [(view, encoder) for view in views]
    passes += [(NEXT, next_encoder)] if reads_next else []
    passes += [(view, target_encoder) for view in target_views]
    for view, module in passes:
        made = under(view, module.out_keys)
        in_keys = [key for key in in_keys if key not in made] + under(view, module.in_keys)

    feature_keys = [unravel_key((*view, features)) for view in views]
    outputs = [key for view in views for key in under(view, encoder.out_keys)]
    return Routes(
        in_keys=list(dict.fromkeys(in_keys)),
        sharing=sharing,
        views=views,
        reads_next=reads_next,
        next_has_targets=reads_next and unravel_key(target_features) in next_encoder.out_keys,
        target_views=target_views,
        features=feature_keys,
        others=[key for key in outputs if key in wanted and key not in feature_keys],
    )


def under(view: View, keys: Iterable[NestedKey]) -> list[NestedKey]:
    return [unravel_key((*view, key)) for key in keys]


def _views_of(last: NestedKey, keys: Iterable[NestedKey]) -> list[View]:
    """Where `keys` have `last`: at the root, or under any one sub-TensorDict."""
    last = unravel_key(last)
    found = [k for k in keys if k == last or (isinstance(k, tuple) and unravel_key(k[1:]) == last)]
    return list(dict.fromkeys(() if key == last else key[:1] for key in found))
