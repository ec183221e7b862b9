"""Finds the comparisons in which a gap in score may not be the loss's doing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from rcrl_modules.report.runs import Run

MOST_NAMED = 5


def confounds(runs: Iterable[tuple[str, Run]]) -> Iterator[str]:
    """A note for each method whose nearest baseline also differs in a setting outside `aux`.

    A baseline is the same agent on the same task, with only some of the method's losses, or none.

    Args:
        runs: one run of each method on each of its tasks, with the method's name.
    """
    peers = defaultdict(list)
    for name, run in runs:
        if run.settings:  # A table states none.
            settings = {"preset": run.preset} | run.settings
            peers[run.task, settings.get("agent.name")].append((name, settings))
    tasks = defaultdict(list)
    for (task, _), group in peers.items():
        for name, own in group:
            baselines = {n: _differences(own, s) for n, s in group if _losses(s) < _losses(own)}
            if baselines and all(baselines.values()):
                nearest = min(baselines, key=lambda n: len(baselines[n]))
                tasks[name, nearest, _listed(baselines[nearest])].append(task)
    for (name, nearest, listed), where in tasks.items():
        yield f"On {', '.join(where)}, {name} differs from {nearest} beyond its loss: {listed}."


def _losses(settings: dict[str, Any]) -> set[str]:
    return set(str(settings.get("aux.name")).split("_")) - {"none"}


def _differences(own: dict[str, Any], other: dict[str, Any]) -> list[str]:
    pairs = {key: (own.get(key), other.get(key)) for key in own | other}
    return [
        f"{key}={' against '.join('null' if value is None else str(value) for value in pair)}"
        for key, pair in pairs.items()
        if pair[0] != pair[1] and not key.startswith("aux.")
    ]


def _listed(differences: list[str]) -> str:
    more = len(differences) - MOST_NAMED
    return "; ".join(differences[:MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")
