"""Spots, in a run's logged metrics, the ways in which an auxiliary loss silently does nothing."""

from statistics import fmean

from rcrl_modules.data.diagnosis import self_pair_warning
from rcrl_modules.training.logs import Row
from rcrl_modules.training.plan import Plan

NEGLIGIBLE_SHARE = 0.01
PATIENCE_UPDATES = 200
COLLAPSED = {
    "feature_spread": (0.01, "hardly vary"),
    "feature_rank": (1.5, "vary in only one direction"),
}
SPREAD_BY_UPDATE = 1000  # An untrained encoder gives similar images nearly one feature vector.


def advice(plan: Plan, metrics: list[Row]) -> dict[str, str]:
    """The warnings that apply now, by cause."""
    found, latest = _collapse(plan, metrics[-1]), metrics[-1]
    if not latest["updates"] or plan.control:  # A control is meant to do little.
        return found
    share = latest["self_pair_share"] if plan.uses_pairs else 0
    if message := self_pair_warning(share, threshold="aux.threshold"):
        found["self-pairs"] = message
    for name, loss in plan.losses.items():
        found |= loss._advice(metrics)
        weight, ratio = plan.weights[name], plan.gradient_ratios[name]
        shares = [row[key] for row in metrics[-3:] if (key := f"gradient_share_{name}") in row]
        is_meant = weight == 0 or ratio == 0
        if is_meant or latest["updates"] < PATIENCE_UPDATES or not shares:
            continue
        if fmean(shares) < NEGLIGIBLE_SHARE:
            remedy = (
                "Set aux.gradient_ratio=0.3." if ratio is None else "Raise its ratio or weight."
            )
            if not any(shares):
                remedy = 'Its value does not depend on the "features" in its batch.'
            found[f"share of {name}"] = (
                f"the gradient of {name} is {fmean(shares):.2%} of the RL loss's, so it hardly "
                f"trains the encoder. {remedy}"
            )
    return found


def _collapse(plan: Plan, latest: Row) -> dict[str, str]:
    remedy = " If that does not happen with aux=none, lower aux.gradient_ratio." * bool(plan.added)
    for name, (least, sign) in COLLAPSED.items() if latest["updates"] >= SPREAD_BY_UPDATE else ():
        if latest[name] < least:
            return {
                "collapse": f"the features {sign} ({name} is {latest[name]:.2g}). Unless the "
                f"observations do the same, the features have collapsed.{remedy}"
            }
    return {}
