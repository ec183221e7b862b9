"""A run folder's lock, config.yaml and checkpoints."""

import os
import platform
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import torch
import yaml

from rcrl_modules.checks import SettingError
from rcrl_modules.storage import (
    FORMAT_VERSION,
    DamagedFileError,
    check_format_version,
    load_tensors,
    replacing,
    save_tensors,
)

PACKAGES = ("rcrl", "torch", "torchrl", "tensordict", "triton", "numba", "numpy")
SIMULATORS = ("dm_control", "mujoco", "ale-py")
RESULTS = ("eval.csv", "policy.pt", "curve.png", "metrics.csv")
# These say where a run is and how it is started, and not what it computes.
FREE_ON_RESUME = ("resume", "run_dir", "output_root")
# Settings that an older run may lack: the group, a setting that all its users have, and the values
# that such a run had in effect.
ADDED_SETTINGS: list[tuple[str, str, dict[str, Any]]] = [
    ("aux", "pairing", {"shuffle_labels": False, "segment_length": None}),
    ("env", "fast_render", {"antialias": False}),
]


def read_config(run_dir: Path) -> dict[str, Any]:
    path = run_dir / "config.yaml"
    if not path.is_file():
        raise SettingError(f"no run or checkpoint is in {run_dir}: it has no config.yaml")
    try:
        config = yaml.load(path.read_bytes(), yaml.CSafeLoader)
        config["format_version"]
    except (yaml.YAMLError, TypeError, KeyError) as error:
        raise DamagedFileError(f"{path} is damaged, or not one of ours") from error
    check_format_version(config, path)
    for group, sibling, added in ADDED_SETTINGS:
        if isinstance(config.get(group), dict) and sibling in config[group]:
            config[group] = added | config[group]
    return config


class RunFolder:
    """Construction only checks that the run may start. Nothing is written before `claim`.

    Args:
        settings: as nested plain values.
        resume: True needs a run in the folder, False needs none, and "auto" takes either.
    """

    def __init__(self, path: Path, settings: dict[str, Any], resume: bool | str) -> None:
        self.path, self._settings, self._resume = path, settings, resume
        self._checkpoints = path / "checkpoints"
        self.config = self._stored_config()

    @contextmanager
    def claim(self, method: str, device: torch.device) -> Iterator[None]:
        """Holds the folder against other processes. The system frees it if this one dies."""
        new = {"format_version": FORMAT_VERSION, "method": method, **self._settings}
        self._provenance = _provenance(device)
        new |= {"run_id": uuid.uuid4().hex, **self._provenance}
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise SettingError(f"another process is running in {self.path}") from None
        with lock:
            # Read again, since another process may have come and gone.
            self.config = self._stored_config()
            if self.config is None:
                self._write_config(new)
            self._checkpoints.mkdir(exist_ok=True)
            for unfinished in self._checkpoints.glob(".unfinished-*"):
                unfinished.unlink()
            yield

    @property
    def is_finished(self) -> bool:
        """Whether the stored run has reached the budget that is asked for now.

        An explicit resume=true goes through the last checkpoint all the same, which checks it.
        """
        if self._resume is True and self.checkpoints():
            return False
        same_budget = (self.config or {}).get("env_steps") == self._settings["env_steps"]
        return same_budget and (self.path / "finished").exists()

    def mark_finished(self, *, keep_checkpoints: bool) -> None:
        (self.path / "finished").touch()
        if not keep_checkpoints:
            for path in self.checkpoints().values():
                path.unlink()

    def checkpoints(self) -> dict[int, Path]:
        """By environment steps, oldest first."""
        paths = (path for path in self._checkpoints.glob("*.pt") if path.stem.isdigit())
        return dict(sorted((int(path.stem), path) for path in paths))

    def save_checkpoint(self, state: dict[str, Any], env_steps: int) -> None:
        """Keeps the one before it too, in case this one is damaged later."""
        save_tensors(state, self._checkpoints / f"{env_steps:09d}.pt")
        for path in list(self.checkpoints().values())[:-2]:
            path.unlink()

    def start(self) -> dict[str, Any] | None:
        """Gives the state to go on from, or None to start from zero, and records the start."""
        state = self._load_checkpoint()  # First, so that a failure changes nothing.
        assert self.config is not None
        config = self.config | {"env_steps": self._settings["env_steps"]}
        earlier = [config, *config.get("resumed_with", [])][-1]
        if any(earlier[key] != value for key, value in self._provenance.items()):
            config["resumed_with"] = [*config.get("resumed_with", []), self._provenance]
        (self.path / "finished").unlink(missing_ok=True)
        self._write_config(config)
        if state is None and (self.path / "metrics.csv").exists():
            # Usually a few rows. If the checkpoints were deleted, it is the whole run's results.
            kept = Path(tempfile.mkdtemp(prefix="before-restart-", dir=self.path))
            for name in RESULTS:
                if (self.path / name).exists():
                    (self.path / name).rename(kept / name)
            print(f"  no checkpoint: starting from zero. The earlier results are in {kept}")
        return state

    def _write_config(self, config: dict[str, Any]) -> None:
        self.config = config
        with replacing(self.path / "config.yaml") as file:
            file.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")

    def _load_checkpoint(self) -> dict[str, Any] | None:
        """The newest sound checkpoint, or None if there is none."""
        damaged: list[Path] = []
        for path in reversed(self.checkpoints().values()):
            try:
                state = load_tensors(path)
            except DamagedFileError as error:
                print(f"Warning: {error}. Trying the one before it.", file=sys.stderr)
                damaged.append(path)
            else:
                for bad in damaged:  # Or it would count among the two that are kept.
                    bad.replace(bad.with_suffix(".damaged"))
                return state
        if damaged:
            raise SettingError(
                f"every checkpoint in {self._checkpoints} is damaged. "
                "Remove them to start this run again from zero"
            )
        return None

    def _stored_config(self) -> dict[str, Any] | None:
        if self._resume is True or (self._resume and (self.path / "config.yaml").exists()):
            config = read_config(self.path)
            self._check_unchanged(config)
            return config
        for name in ("config.yaml", "checkpoints", *RESULTS):
            if (self.path / name).exists():
                option = (
                    "Add resume=true to continue it, or choose"
                    if name == "config.yaml"
                    else "Choose"
                )
                raise SettingError(
                    f"{self.path} already exists and holds a run's {name}, which is never "
                    f"overwritten. {option} another run_dir"
                )
        return None

    def _check_unchanged(self, config: dict[str, Any]) -> None:
        before, now = dotted(config), dotted(self._settings)
        changed = [
            f"{key} was {before[key]} and is now {value}"
            for key, value in now.items()
            if key not in FREE_ON_RESUME
            and before.get(key, value) != value
            and not (key == "env_steps" and value > before[key])
        ]
        if changed:
            raise SettingError(
                f"cannot resume {self.path} with changed settings: {'; '.join(changed)}. "
                "Repeat the original command's overrides; a resume may only raise env_steps"
            )
        raised = now["env_steps"] > before["env_steps"]
        if raised and (self.path / "finished").exists() and not self.checkpoints():
            raise SettingError(f"cannot raise env_steps: {self.path} has kept no checkpoint")


def dotted(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        nested = isinstance(value, dict)
        flat |= dotted(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def _provenance(device: torch.device) -> dict[str, Any]:
    found = [d for name in PACKAGES + SIMULATORS for d in metadata.distributions(name=name)]
    installed = {distribution.name: distribution.version for distribution in found}
    return {
        "versions": {"python": platform.python_version(), **installed},
        "commit": _commit(),
        "hardware": {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "cpu": torch.cpu.get_capabilities()["cpu_name"],
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "system": f"{platform.system()} {platform.machine()}",
        },
    }


def _commit() -> str | None:
    """The checkout's commit, or None for an installed package."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None
