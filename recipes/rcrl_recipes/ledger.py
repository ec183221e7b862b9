"""A sweep's own folder, through which its command and its jobs talk, even across machines."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

State = Literal["finished", "already finished", "failed", "stopped", "running"]


@dataclass
class Plan:
    runs: int
    swept: list[str]  # The keys that tell the runs apart.
    threads: int | None  # Each run's share of this machine. None where the runs are elsewhere.
    gpus: int = 0  # The cards to spread the runs over, with runs_per_gpu.


@dataclass
class Entry:
    label: str
    state: State
    error: str = ""


class Ledger:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def start(self, plan: Plan) -> None:
        (self.path / "jobs").mkdir(parents=True)
        _write(self.path / "plan.json", plan)

    @property
    def plan(self) -> Plan:
        return Plan(**json.loads((self.path / "plan.json").read_text()))

    def record(self, job: int, entry: Entry) -> None:
        _write(self.path / "jobs" / f"{job}.json", entry)

    def forget(self, job: int) -> None:
        (self.path / "jobs" / f"{job}.json").unlink()

    def entries(self) -> list[Entry]:
        """In the jobs' order."""
        entries = []
        for path in sorted(self.path.glob("jobs/*.json"), key=lambda path: int(path.stem)):
            try:
                entries.append(Entry(**json.loads(path.read_text())))
            except FileNotFoundError:  # Its job has just withdrawn it.
                continue
        return entries

    def ask_to_stop(self) -> None:
        (self.path / "stop").touch()

    def stop_asked(self) -> bool:
        return (self.path / "stop").exists()


def _write(path: Path, content: Plan | Entry) -> None:
    unfinished = path.with_suffix(f".{os.getpid()}")  # Others read while this one writes.
    unfinished.write_text(json.dumps(asdict(content)))
    unfinished.replace(path)
