"""Spots the two ways in which RCRL silently does nothing, from a run's logged metrics."""

from statistics import fmean

from rcrl_modules.training.logs import Row

# The default threshold for control gives segments of 2 steps, or 50%, under a perfect policy.
MOSTLY_SELF_PAIRS = 0.6
PATIENCE_UPDATES = 2000
CHANCE_AUC = 0.55


def advice(metrics: list[Row]) -> dict[str, str]:
    """The warnings that apply now, by cause."""
    found = {}
    latest = metrics[-1]
    if latest["updates"] and latest["self_pair_share"] > MOSTLY_SELF_PAIRS:
        found["self-pairs"] = (
            f"{latest['self_pair_share']:.0%} of positives are the anchor itself, because most "
            "segments are one step long. Raise aux.threshold above the reward of one agent step."
        )
    if latest["updates"] >= PATIENCE_UPDATES:
        auc = fmean(row.get("discriminator_auc", 1.0) for row in metrics[-3:])  # One is noisy.
        if auc < CHANCE_AUC:
            found["chance"] = (
                f"the discriminator is still at chance (AUC {auc:.2f}) after "
                f"{latest['updates']:,} updates. Set aux.gradient_ratio=0.3 or raise aux.weight, "
                "or lower aux.threshold for shorter segments."
            )
    return found
