"""A run folder's lock, config.yaml and checkpoints."""

import csv
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import yaml

from rcrl_modules.checks import SettingError
from rcrl_modules.compat import upgrade_config
from rcrl_modules.settings import convert, dotted, marked, nested
from rcrl_modules.storage import (
    FORMAT_VERSION,
    DamagedFileError,
    check_format_version,
    load_tensors,
    replacing,
    save_tensors,
)
from rcrl_modules.training.lock import hold
from rcrl_modules.training.settings import RunSettings

PACKAGES = ("rcrl", "torch", "torchrl", "tensordict", "triton", "numba", "numpy")
SIMULATORS = ("dm_control", "mujoco", "ale-py", "gymnasium")
RESULTS = ("eval.csv", "policy.pt", "curve.png", "metrics.csv")
WRITTEN_LAST = ("run_id", "versions", "commit", "hardware")
FREE_ON_RESUME = marked(RunSettings, "method")
# These say where a run is and how it is started, so a change in them is not worth a record.
PLACES = ("resume", "run_dir", "output_root")
# These name a run, or say where it ran and what it found.
NOT_THE_METHOD = {
    *("format_version", "method", "task", "seed", "preset", "env_steps", "segment_threshold"),
    *("pretraining", "pretraining_recipe", "by_task"),
    *("run_id", "versions", "commit", "hardware", "resumed_with"),
    *(name.partition(".")[0] for name in FREE_ON_RESUME),
}


def read_config(run_dir: Path) -> dict[str, Any]:
    path = run_dir / "config.yaml"
    if not path.is_file():
        raise SettingError(f"no run or checkpoint is in {run_dir}: it has no config.yaml")
    try:
        config = yaml.load(path.read_bytes(), yaml.CSafeLoader)
        config["format_version"] += 0
    except (yaml.YAMLError, TypeError, KeyError) as error:
        raise DamagedFileError(f"{path} is damaged, or not one of ours") from error
    check_format_version(config, path)
    if "env_steps" in config:  # Users edit it, and YAML reads 1e3 as text.
        config["env_steps"] = convert(f"env_steps in {path}", config["env_steps"], int)
    return upgrade_config(config)


def method_settings(config: dict[str, Any]) -> dict[str, Any]:
    """What the seeds of one method share, by dotted name."""
    settings = dotted({k: v for k, v in config.items() if k not in NOT_THE_METHOD})
    if config.get("pretraining"):  # Each seed may have an encoder of its own.
        settings["pretrained"] = config["pretraining"]
    return settings


def final_score(run_dir: Path) -> float:
    with (run_dir / "eval.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    return fmean(float(row["score"]) for row in rows if row["env_steps"] == rows[-1]["env_steps"])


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
        """Holds the folder against other processes."""
        new = {"format_version": FORMAT_VERSION, "method": method, **self._settings}
        self._provenance = _provenance(device)
        new |= {"run_id": uuid.uuid4().hex, **self._provenance}
        self.path.mkdir(parents=True, exist_ok=True)
        with hold(self.path) as self._check_held:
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
        self._check_held()
        save_tensors(state, self._checkpoints / f"{env_steps:09d}.pt")
        for path in list(self.checkpoints().values())[:-2]:
            path.unlink()

    def start(self, *, from_zero: bool) -> None:
        """Records the start, with whatever differs from the last one."""
        assert self.config is not None
        before, now = dotted(self.config), dotted(self._settings)
        changed = {key: now[key] for key in FREE_ON_RESUME if before.get(key) != now[key]}
        changed = {key: value for key, value in changed.items() if key not in PLACES}
        config = nested(before | changed) | {"env_steps": self._settings["env_steps"]}
        earlier = [config, *config.get("resumed_with", [])][-1]
        if changed or any(earlier.get(key) != value for key, value in self._provenance.items()):
            was = {"settings_before": {key: before.get(key) for key in changed}} if changed else {}
            config["resumed_with"] = [*config.get("resumed_with", []), self._provenance | was]
        (self.path / "finished").unlink(missing_ok=True)
        self._write_config(config)
        for key in ("env_steps", *changed):  # An override that is left out changes its setting too.
            if before.get(key) != now[key]:
                print(f"  {key} was {before.get(key)} and is now {now[key]}")
        if from_zero and (self.path / "metrics.csv").exists():
            # Usually a few rows. If the checkpoints were deleted, it is the whole run's results.
            kept = Path(tempfile.mkdtemp(prefix="before-restart-", dir=self.path))
            for name in RESULTS:
                if (self.path / name).exists():
                    (self.path / name).rename(kept / name)
            print(f"  no checkpoint: starting from zero. The earlier results are in {kept}")

    def record(self, **outcomes: Any) -> None:
        """Adds to config.yaml what the run has found out."""
        assert self.config is not None
        if (config := self.config | outcomes) != self.config:
            self._write_config(config)

    def _write_config(self, config: dict[str, Any]) -> None:
        self.config = config
        with replacing(self.path / "config.yaml") as file:
            file.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")

    def load_checkpoint(self) -> dict[str, Any] | None:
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
        if missing := [key for key in (*self._settings, *WRITTEN_LAST) if key not in config]:
            raise DamagedFileError(
                f"{self.path / 'config.yaml'} is damaged: it has no {missing[0]}"
            )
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
                "Repeat the original overrides; env_steps may only be raised"
            )
        raised = now["env_steps"] > before["env_steps"]
        if raised and (self.path / "finished").exists() and not self.checkpoints():
            raise SettingError(f"cannot raise env_steps: {self.path} has kept no checkpoint")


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
    """The checkout's commit, or None for an installed package or a container without git."""
    root = Path(__file__).parents[2]
    if not ((root / ".git").exists() and shutil.which("git")):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None
