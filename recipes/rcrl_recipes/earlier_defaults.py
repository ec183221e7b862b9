"""Lets a run's own command resume it after a release has tuned its preset again."""

from collections.abc import Collection
from functools import reduce
from pathlib import Path
from typing import Any

from rcrl_modules.training.run_folder import dotted, read_config
from rcrl_modules.training.settings import RunSettings

# What control's `cpu` preset has been in earlier releases.
EARLIER_CPU_DEFAULTS: dict[str, list[Any]] = {
    "replay.n_step": [1],
    "aux.pairing": ["all_pairs"],
    "env.frame_stack": [3],
    "env.antialias": [False],
    "model.conv_channels": [32],
    "agent.batch_size": [128],
    "agent.discount": [0.99],
    "agent.critic_tau": [0.01],
}


def keep_earlier_defaults(settings: RunSettings, run_dir: Path, named: Collection[str]) -> None:
    """Gives `settings` the stored run's earlier defaults, but for those `named` in the command."""
    is_control_cpu = settings.preset == "cpu" and hasattr(settings, "obs")
    if not (is_control_cpu and (run_dir / "config.yaml").exists()):
        return
    stored, kept = dotted(read_config(run_dir)), []
    for key, earlier in EARLIER_CPU_DEFAULTS.items():
        *groups, name = key.split(".")
        group = reduce(getattr, groups, settings)
        if key not in named and stored.get(key) in earlier and stored[key] != getattr(group, name):
            setattr(group, name, stored[key])
            kept.append(f"{key}={stored[key]}")
    if kept:
        print(f"{run_dir} keeps the settings that it started with: {' '.join(kept)}")
